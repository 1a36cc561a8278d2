"""What is kept for users: tokens, quotas, secrets, uploads, and the answers to their requests."""

from collections import OrderedDict

from muster.control.state.batch import Batch
from muster.control.state.stored import Records, StoredTable
from muster.model.records import Answer, Certificates, Quota, Role, Secret, Table, Token, Upload
from muster.model.tokens import derived_token, hash_of, pin_of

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


class AttemptTokens:
    """The tokens of live attempts whose jobs have `credential`.

    None is stored. Each follows from its attempt's id and the authority's key, so an order that is
    sent again has the same one, and it is void as soon as the attempt has gone from memory.
    """

    def __init__(self, records: Records) -> None:
        made = records.get(Table.META, "certificates", Certificates) or Certificates()
        self._secret, self._pin = made.authority_key, pin_of(made.authority)
        self.valid: dict[str, Token] = {}  # By hash.

    def text_for(self, attempt_id: str) -> str:
        return derived_token(self._secret, f"attempt {attempt_id}", self._pin)

    def add(self, attempt_id: str, owner: str) -> None:
        self.valid[hash_of(self.text_for(attempt_id))] = Token("", owner, Role.USER)

    def remove(self, attempt_id: str) -> None:
        del self.valid[hash_of(self.text_for(attempt_id))]


class Users:
    def __init__(self, records: Records, batch: Batch, now: float) -> None:
        self.tokens = StoredTable(Table.TOKENS, Token, records, batch)
        self.attempt_tokens = AttemptTokens(records)
        self.quotas = StoredTable(Table.QUOTAS, Quota, records, batch)
        self.secrets = StoredTable(Table.SECRETS, Secret, records, batch)
        self.uploads = StoredTable(Table.UPLOADS, Upload, records, batch)
        self.answers = Answers(records, batch, now)

    def as_stored(self) -> object:
        tokens = dict(self.tokens) | self.attempt_tokens.valid
        return tokens, dict(self.quotas), dict(self.secrets), dict(self.uploads), set(self.answers)
