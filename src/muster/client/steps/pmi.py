"""Wires up the ranks of an MPI program, by the PMI-1 protocol that MPICH and its kin speak.

A rank writes lines such as `cmd=put key=K value=V` to the socket in `PMI_FD`, and reads one in
answer. All that they need of us is a shared table and a barrier.
"""

from collections.abc import Sequence
from itertools import groupby

from muster.steps.rank import PMI_DESCRIPTOR

_LONGEST_VALUE = 1024
_LONGEST_LINE = 4096
# Open MPI does not speak this, and each rank would take itself for a whole program. Only such a
# lone process reads this variable, and it then fails with a message that quotes it.
_NO_LONE_OPEN_MPI = {
    "OMPI_MCA_ess_singleton_server": "file:/dev/null/ (start an Open MPI program with mpirun)"
}


class Pmi:
    def __init__(self, indexes: Sequence[int]) -> None:
        """`indexes` has each rank's instance."""
        self.aborts: dict[int, int] = {}  # The codes that ranks gave to `MPI_Abort`.
        self._size = len(indexes)
        self._table = {"PMI_process_mapping": _mapping_of(indexes)}
        self._unfinished: dict[int, bytes] = {}
        self._at_barrier: set[int] = set()
        self._joined: set[int] = set()
        self._exited: set[int] = set()

    def variables_for(self, rank: int) -> dict[str, str]:
        """None for the only rank of a step, which is right to think itself alone."""
        ours = {"PMI_FD": str(PMI_DESCRIPTOR), "PMI_RANK": str(rank), "PMI_SIZE": str(self._size)}
        return ours | _NO_LONE_OPEN_MPI if self._size > 1 else {}

    @property
    def is_broken(self) -> bool:
        """Whether ranks would wait for ever, for one that has aborted or gone too soon."""
        is_missed = self._exited and (self._at_barrier or not self._exited.isdisjoint(self._joined))
        return bool(self.aborts or is_missed)

    def note_exit(self, rank: int) -> None:
        self._exited.add(rank)

    def take(self, rank: int, data: bytes) -> list[tuple[int, bytes]]:
        """Returns the answers that are now due, each with the rank that it is for."""
        *lines, rest = (self._unfinished.get(rank, b"") + data).split(b"\n")
        self._unfinished[rank] = rest[:_LONGEST_LINE]
        answers = []
        for line in lines:
            words = dict(word.partition("=")[::2] for word in line.decode("latin-1").split(" "))
            if words.get("cmd") == "barrier_in":
                self._at_barrier.add(rank)
                if len(self._at_barrier) == self._size:
                    answers += [(each, b"cmd=barrier_out\n") for each in self._at_barrier]
                    self._at_barrier.clear()
            elif answer := self._answer(rank, words):
                answers.append((rank, f"cmd={answer}\n".encode("latin-1")))
        return answers

    def _answer(self, rank: int, words: dict[str, str]) -> str | None:
        match words.get("cmd"):
            case "init":
                self._joined.add(rank)
                code = 0 if words.get("pmi_version") == "1" else -1
                return f"response_to_init pmi_version=1 pmi_subversion=1 rc={code}"
            case "get_maxes":
                return f"maxes kvsname_max=256 keylen_max=64 vallen_max={_LONGEST_VALUE}"
            case "get_appnum":
                return "appnum appnum=0"
            case "get_my_kvsname":
                return "my_kvsname kvsname=step"
            case "get_universe_size":
                return f"universe_size size={self._size}"
            case "put":
                self._table[words.get("key", "")] = words.get("value", "")
                return "put_result rc=0 msg=success"
            case "get" if value := self._table.get(words.get("key", "")):
                return f"get_result rc=0 msg=success value={value}"
            case "get":
                return "get_result rc=-1 msg=key_not_found value=unknown"
            case "finalize":
                self._joined.discard(rank)
                return "finalize_ack"
            case "abort":
                code_text = words.get("exitcode", "")
                self.aborts[rank] = int(code_text) % 256 if code_text.isdecimal() else 1
                return None
            case None if "endcmd" not in words:  # A request to spawn takes several lines.
                return None
        return "unsupported rc=-1"


def _mapping_of(indexes: Sequence[int]) -> str:
    """Which ranks may share memory, as runs of (first node, nodes, ranks on each).

    Each instance is a node, so that memory is never shared between two cgroups. Without a mapping,
    which is the case if it is too long, MPICH goes by host names.
    """
    places = {index: place for place, index in enumerate(dict.fromkeys(indexes))}
    runs: list[list[int]] = []
    for index, ranks in groupby(indexes):
        count = len(list(ranks))
        if runs and (runs[-1][0] + runs[-1][1], runs[-1][2]) == (places[index], count):
            runs[-1][1] += 1
        else:
            runs.append([places[index], 1, count])
    text = "(vector," + ",".join(f"({first},{nodes},{each})" for first, nodes, each in runs) + ")"
    return text if len(text) < _LONGEST_VALUE - 100 else ""
