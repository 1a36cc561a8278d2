"""What a job was submitted with, in Slurm's terms, and is kept only to be shown again."""

from collections.abc import Mapping

import msgspec

_PREFIX = "slurm/"
_LONGEST = 4096  # Of an annotation.
PARTITION_LABEL = "partition"
DEFAULT_PARTITION = "main"  # Of nodes without that label.


class Submission(msgspec.Struct, omit_defaults=True):
    """A job that `muster` itself submitted has the defaults."""

    name: str = ""
    partition: str = ""  # Or several, with commas. Empty for any.
    account: str = ""
    qos: str = ""
    wckey: str = ""
    comment: str = ""
    is_batch: bool = False
    is_array: bool = False
    is_exclusive: bool = False
    tasks: int = 1
    cpus_per_task: int = 1
    memory_per_cpu_mib: int = 0  # If that is how its memory was asked for.
    gres: str = ""  # For each node, as in `gpu:a100:2`.
    constraint: str = ""
    dependency: str = ""  # As in `afterok:12:13,afterany:14`.
    nodelist: str = ""
    exclude: str = ""
    nice: int = 0
    command: str = ""  # The script's path, or the program.
    submit_line: str = ""
    # Absolute paths, with patterns such as `%j` left in.
    input: str = ""
    output: str = ""
    error: str = ""

    def as_annotations(self) -> dict[str, str]:
        given = msgspec.to_builtins(self).items()
        return {annotation_of(key): str(value)[:_LONGEST] for key, value in given}

    @classmethod
    def read(cls, annotations: Mapping[str, str]) -> "Submission":
        """Anyone can write annotations, so ones that make no sense count as none."""
        ours = (item for item in annotations.items() if item[0].startswith(_PREFIX))
        try:
            return msgspec.convert(
                {key.removeprefix(_PREFIX): v for key, v in ours}, cls, strict=False
            )
        except msgspec.ValidationError:
            return cls()


def annotation_of(field: str) -> str:
    return _PREFIX + field
