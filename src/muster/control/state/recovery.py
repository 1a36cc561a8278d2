"""What the server knows of its own past, to tell whether the store has lost changes.

`control.recovery` explains how these are used.
"""

from itertools import pairwise

from muster.control.state.batch import Batch
from muster.control.state.stored import Records, StoredNumber, StoredTable
from muster.model.records import Table, number_key

KEPT_TERMS = 1000


class Recovery:
    def __init__(self, records: Records, batch: Batch, leader: int, generation: int) -> None:
        self.leader = leader  # Our own number.
        self.serial = StoredNumber("serial", records, batch)  # See `protocol.Mark`.
        self.rollback_found_by = StoredNumber("rollback_found_by", records, batch)  # A leader.
        # The serial and the generation when the store was read.
        self.began_with, self.first_generation = self.serial.value, generation
        self.inherited: set[str] = set()  # The jobs that were live then.
        self.unreported: list[str] = []  # Nodes that have yet to say what they run, since then.
        # Nodes that have yet to connect after `muster restore`, in order.
        self.awaited: dict[str, None] = {}
        terms = StoredTable(Table.TERMS, int, records, batch)
        if number_key(leader) not in terms:
            terms.put(number_key(leader), self.serial.value)
        keys = sorted(key for key in terms if int(key) <= leader)
        # The last serial of each earlier leader, which is the first of the next.
        self.term_ends = {int(key): terms[after] for key, after in pairwise(keys)}
        for key in keys[:-KEPT_TERMS]:
            terms.drop(key)

    def as_stored(self) -> object:
        return self.serial.value, self.rollback_found_by.value
