"""From what a keeper recorded and a cgroup counted to a result that a person can act on."""

import errno
import os
import re
import signal
from collections.abc import Callable

from msgspec.structs import replace

from muster.agent import keeper
from muster.agent.hardware.cgroups import Use
from muster.agent.run.scratch import interpreter_of
from muster.model.quantities import Duration
from muster.model.states import Reason, State
from muster.model.wire.attempts import Observation, Order, Result
from muster.model.wording import about_size, exited_with, last_line


def result_of(
    order: Order,
    status: dict[str, str],
    use: Use,
    *,
    node: str,
    seen: Observation,
    read_tail: Callable[[], str],
) -> Result:
    if "peak_bytes" in status and use.peak_bytes is not None:
        use = replace(use, peak_bytes=min(use.peak_bytes, int(status["peak_bytes"])))
    elif "pid" in status and use.peak_bytes is None:  # With no cgroup: of its largest process.
        use = replace(use, peak_bytes=int(status.get("peak_bytes", 0)) or None)
    if "start_error" in status:
        step, number = status["start_error"].split()
        result = start_failure(order, step, int(number), node)
    else:
        result = _ending(order, status, use, seen)
    tail = read_tail() if result.state is State.FAILED else ""
    if order.image and result.exit_code == 126 and "executable file not found" in tail:
        message = f"{order.program}: command not found in its image"  # Older podmans say 126.
        result = Result(State.FAILED, Reason.COMMAND_NOT_FOUND, message, 127)
    # By convention a shell, or podman, could not run something, and has just said what.
    reasons = {126: Reason.CANNOT_EXECUTE, 127: Reason.COMMAND_NOT_FOUND}
    reasons |= {125: Reason.EXITED} if order.image else {}
    if result.reason is Reason.EXITED and result.exit_code in reasons and tail.strip():
        result = replace(result, reason=reasons[result.exit_code], quote=last_line(tail))
    notes = [result.message]
    if use.oom_kills and result.reason is not Reason.OUT_OF_MEMORY:
        notes.append("one of its processes was killed for lack of memory")
    if use.process_limit_reached and result.state is not State.SUCCEEDED:
        notes.append(
            f"it was refused more processes or threads; its limit is {use.process_limit_reached:,}"
        )
    if unwritten := int(status["unwritten_bytes"]):
        notes.append(f"{about_size(unwritten)} of its output could not be written to {node}'s disk")
    if (error := int(status.get("log_file_error", 0))) and "pid" in status:
        notes.append(f"its log file {order.log_file} may lack output: {_cause_in_log_file(error)}")
    counts = [float(count) for count in (use.cpu_s, status.get("cpu_s")) if count is not None]
    return replace(
        result,
        cpu_s=round(max(counts), 3) if counts else None,
        message="; ".join(filter(None, notes)),
        finished_at=float(status["ended_at"]),
        peak_memory_bytes=use.peak_bytes,
        output_bytes=int(status["output_bytes"]),
        output_tail=tail,
    )


def _cause_in_log_file(number: int) -> str:
    own_words = {
        errno.ETIMEDOUT: "its file system did not answer",
        errno.ECANCELED: "the process that writes it was ended",
    }
    return own_words.get(number) or os.strerror(number)


def start_failure(order: Order, step: str, number: int, node: str) -> Result:
    cause, program = os.strerror(number), order.program
    if step == "log_file":
        hint = "; make its directory first" * (number == errno.ENOENT)
        message = f"cannot open the log file {order.log_file} on {node}: "
        return Result(
            State.FAILED, Reason.BAD_LOG_FILE, message + _cause_in_log_file(number) + hint
        )
    if step == "workdir":
        workdir = order.workdir or "(its home)"
        message = f"cannot enter the working directory {workdir} on {node}: {cause}"
        if number == errno.ENOENT and not (order.service or order.upload):
            message += "; `muster run --upload` ships it"
        return Result(State.FAILED, Reason.BAD_WORKDIR, message)
    if step == "volume":
        problem = f"cannot reach its volume on {node}, whose agent needs another --disk"
        return Result(State.FAILED, Reason.BAD_USER, f"{order.user} {problem}")
    if not step.startswith("exec"):
        return Result(State.FAILED, Reason.NODE_ERROR, f"{step} failed on {node}: {cause}")
    if order.script is not None and not order.wrapper:
        message = f"its script's interpreter cannot be run on {node} ({cause})"
        reason, code = (
            (Reason.COMMAND_NOT_FOUND, 127)
            if number == errno.ENOENT
            else (Reason.CANNOT_EXECUTE, 126)
        )
        return Result(
            State.FAILED, reason, message, code, quote=interpreter_of(order.script)[0][:200]
        )
    if number != errno.ENOENT:
        message = f"{program}: cannot be run on {node}: {cause}"
        return Result(State.FAILED, Reason.CANNOT_EXECUTE, message, 126)
    message = f"{program}: command not found on {node}"
    if re.match(r"\w+=", program):
        message += "; set a variable with --env or 'env:'"
    elif " " in program:
        message += "; for a shell command, use sh -c '...'"
    elif step == "exec_of_file":
        if "/" in program:
            message = f"{program}: its interpreter was not found on {node}; check its #! line, "
            message += "which must not end in CRLF"
        else:
            message += f"; did you mean ./{program}?"
    return Result(State.FAILED, Reason.COMMAND_NOT_FOUND, message, 127)


def _ending(order: Order, status: dict[str, str], use: Use, seen: Observation) -> Result:
    raw_code = int(status.get("exit_code", 0))
    code = (raw_code if raw_code >= 0 else 128 - raw_code) if "exit_code" in status else None
    cause = status.get("stopped_by")
    if cause == keeper.STOP_AT_TIME_LIMIT:
        limit = Duration(round(float(status.get("time_limit_s", order.time_limit_s or 0)) * 1000))
        return Result(State.FAILED, Reason.TIME_LIMIT, f"reached its time limit of {limit}", code)
    if not cause and code == 128 + int(status.get("warned_with", -999)):
        return Result(
            State.FAILED,
            Reason.TIME_LIMIT,
            "was killed by the `warn` signal that is sent before its time limit",
            code,
        )
    if cause == keeper.STOP_UNHEALTHY:
        message = seen.check_message or "was unhealthy"
        return Result(State.FAILED, Reason.UNHEALTHY, message, code, quote=seen.check_quote)
    if cause == keeper.STOP_AT_LEASE_END:
        message = "its node lost touch with the server for longer than its lease"
        return Result(State.STOPPED, Reason.LEASE_ENDED, message, code)
    if cause == keeper.STOP_EVICTED:
        message = "it is `revocable`, and the jobs whose idle CPU it used need that CPU back"
        return Result(State.STOPPED, Reason.EVICTED, message, code)
    if cause == keeper.STOP_DISCONNECTED and order.input:
        away = Duration(round(order.input.reconnect_s * 1000))
        message = f"the command that started it had been disconnected for {away}"
        return Result(State.STOPPED, Reason.DISCONNECTED, message, code)
    if cause or code is None:
        return Result(State.STOPPED, Reason.STOPPED, "", code)
    if code == 0 and not order.service:
        return Result(State.SUCCEEDED, None, "", code)
    # Under cgroup v1 a kill is counted in the container's own cgroup, which has gone with it.
    if use.oom_kills or (order.image and code == 137 and use.reached_limit):
        return Result(State.FAILED, Reason.OUT_OF_MEMORY, _out_of_memory(order, use), code)
    if raw_code < 0:
        name = next((s.name for s in signal.Signals if s == -raw_code), f"signal {-raw_code}")
        return Result(State.FAILED, Reason.SIGNALLED, f"killed by {name}", code)
    return Result(State.FAILED, Reason.EXITED, exited_with(code), code)


def _out_of_memory(order: Order, use: Use) -> str:
    peak = f"peak {about_size(use.peak_bytes)}, " if use.peak_bytes else ""
    if limit := order.grant.memory_bytes:
        if use.reached_limit:
            return f"out of memory: {peak}limit {about_size(limit)}; ask for more"
        return (
            f"killed when its node ran out of memory: {peak}within its limit of {about_size(limit)}"
        )
    if order.grant.numa_nodes:
        return f"out of memory: {peak}its NUMA node ran out; ask for memory, or for 'numa: any'"
    return f"out of memory: {peak}the node ran out, and work with no 'memory' of its own goes first"
