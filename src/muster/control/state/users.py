"""What is kept for users: their tokens, quotas and uploads, and the answers to their requests."""

from collections import OrderedDict

from muster.control.state.batch import Batch
from muster.control.state.stored import Records, StoredTable
from muster.model.records import Answer, Quota, Table, Token, Upload

_OVERHEAD_BYTES = 400  # Of an answer, beside its body.


class Answers(StoredTable[Answer]):
    """The oldest first, with their size in all."""

    def __init__(self, records: Records, batch: Batch, now: float) -> None:
        super().__init__(Table.ANSWERS, Answer, records, batch)
        self._items = OrderedDict(sorted(self.items(), key=lambda row: row[1].at))
        self.size_bytes = sum(len(answer.body) + _OVERHEAD_BYTES for answer in self.values())
        for answer in self.values():
            answer.at = min(answer.at, now)  # The clock may have been set back.

    def put(self, key: str, record: Answer) -> None:
        super().put(key, record)
        self.size_bytes += len(record.body) + _OVERHEAD_BYTES

    def drop(self, key: str) -> Answer | None:
        if answer := super().drop(key):
            self.size_bytes -= len(answer.body) + _OVERHEAD_BYTES
        return answer


class Users:
    def __init__(self, records: Records, batch: Batch, now: float) -> None:
        self.tokens = StoredTable(Table.TOKENS, Token, records, batch)
        self.quotas = StoredTable(Table.QUOTAS, Quota, records, batch)
        self.uploads = StoredTable(Table.UPLOADS, Upload, records, batch)
        self.answers = Answers(records, batch, now)

    def as_stored(self) -> object:
        return dict(self.tokens), dict(self.quotas), dict(self.uploads), set(self.answers)
