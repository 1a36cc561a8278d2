"""Which jobs and instances a listing is to show."""

import re
from collections.abc import Mapping
from fnmatch import translate

from msgspec import Struct

from muster.control.users.access import Caller
from muster.documents.convert import BadValue, parse_each, suggestion
from muster.model.api.jobs import Filters
from muster.model.records import Job, Table, version_key
from muster.model.selectors import matches, parse_selector
from muster.model.states import JobState, State
from muster.store.base import Store


class _Labelled(Struct):
    labels: dict[str, str] = {}


class _VersionsLabels(Struct):
    """A stored `Version`, read without the rest of its spec."""

    spec: _Labelled


class Filter:
    def __init__(
        self,
        query: Filters,
        reader: Caller,
        states: type[JobState | State],
        *,
        any_case: bool = False,
    ) -> None:
        self._owners = {*[reader.user] * query.mine, *filter(None, [query.user])}
        self._name = query.name and re.compile(translate(query.name), re.IGNORECASE * any_case)
        self._states = query.state.split(",") if query.state else []
        self._selector = (
            parse_each(query.label, parse_selector, ("label",))[0] if query.label else ()
        )
        self.is_about_jobs = bool(self._owners or self._name or self._selector)
        known = [state.value for state in states]
        for state in set(self._states).difference(known):
            hint = suggestion(state.lower(), known) or f"; the states are {', '.join(known)}"
            raise BadValue(("state",), f"there is no state {state!a}{hint}")

    def takes_job(self, record: Job, labels: Mapping[str, str]) -> bool:
        return self._takes_name(record) and matches(self._selector, labels)

    def takes_state(self, state: str) -> bool:
        return not self._states or state in self._states

    def of_stored(self, store: Store, records: list[Job]) -> list[Job]:
        """Those that it takes, whatever their state."""
        return [
            record
            for record in filter(self._takes_name, records)
            if not self._selector or matches(self._selector, _labels_of(store, record))
        ]

    def _takes_name(self, record: Job) -> bool:
        is_theirs = self._owners <= {record.owner}
        return is_theirs and (not self._name or bool(self._name.match(record.name)))


def _labels_of(store: Store, record: Job) -> dict[str, str]:
    version = store.get(Table.VERSIONS, version_key(record.id, record.version), _VersionsLabels)
    return version.spec.labels if version else {}
