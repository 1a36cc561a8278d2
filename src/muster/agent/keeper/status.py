"""The status file: lines of `name value`, only ever appended.

spawning      written before the fork. With no keeper, its absence proves that nothing ran.
pid, start_ticks, started_at     the command is running
start_error   `STEP ERRNO`: it could not be started
stopped_by    the cause of a stop that came before the command ended
time_limit_s  the latest that it was given
warned_with   the signal that told it that its time limit was near
exit_code     negative for a signal. There is none if it was stopped before it started.
output_bytes, unwritten_bytes
peak_bytes    so far (see `peak`). The first release's keepers lack it, and `cpu_s`.
cpu_s
log_file_error     the errno that kept some output from its user's log file
ended_at      written last: no descendant is left
"""

import os


def append(descriptor: int, **entries: object) -> None:
    text = "".join([f"{name} {value}\n" for name, value in entries.items()]).encode()
    while text:
        text = text[os.write(descriptor, text) :]


def note_no_start(descriptor: int, error: OSError) -> None:
    """Records that no process could be made for the keeper or for the command."""
    try:
        os.ftruncate(descriptor, 0)
        append(descriptor, start_error=f"fork {error.errno}", ended_at=0)
    except OSError:
        pass  # An empty file proves as much.


def read(path: str) -> dict[str, str]:
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return {}
    try:
        text = os.read(descriptor, os.fstat(descriptor).st_size)
    finally:
        os.close(descriptor)
    *whole_lines, _ = text.decode(errors="replace").split("\n")
    return {name: value for name, _, value in (line.partition(" ") for line in whole_lines)}
