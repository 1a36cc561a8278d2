"""Files and directories as a stream of Kubernetes objects, jobs and node descriptions."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw, Struct

from muster.documents.convert import BadValue, Path, is_absent
from muster.documents.job import read_job
from muster.documents.job_file import read_bytes
from muster.documents.node import NodeDescription, read_node_description
from muster.documents.yaml_tree import Document, Duplicate, Mapping, parse
from muster.errors import BadInput
from muster.kube.lenient import convert_leniently
from muster.kube.objects import KINDS, Object, kind_read_as
from muster.model.spec import JobSpec

MAX_JSON_BYTES = 4 * 2**30
MAX_YAML_BYTES = 256 * 2**20
_SUFFIXES = (".yaml", ".yml", ".json")
_OUR_KINDS = ("node", "task", "service")
_NAMES_READ = {kind.partition(".")[0] for kind in KINDS}
_CONTAINERS_IN_JSON = re.compile(rb'"containers"\s*:\s*\[')
# Whether a kind makes pods, where its having a list of containers would mislead.
_MAKES_PODS = {"TrainJob": True, "ControllerRevision": False, "PodMetrics": False}


class Notes:
    """Collects warnings about what was left out. Each is told once, with how often it came up."""

    def __init__(self) -> None:
        self.passed_over: Counter[str] = Counter()
        self._warnings: dict[str, tuple[str, int]] = {}

    def warn(self, warning: str, about: Callable[[], str]) -> None:
        first, times = self._warnings.get(warning) or (about(), 0)
        self._warnings[warning] = (first, times + 1)

    def pass_over(
        self, kind: str, api_version: str, *, has_containers: bool, where: Callable[[], str]
    ) -> None:
        title = f"{kind} of {api_version}" if kind in _NAMES_READ and api_version else kind
        self.passed_over[title] += 1
        if _MAKES_PODS.get(kind, has_containers):
            self.warn(f"{title} is not a kind that is read, so its pods are left out", where)

    def warnings(self) -> list[str]:
        return [
            f"{warning} ({first}{f', and {times - 1:,} more' if times > 1 else ''})"
            for warning, (first, times) in self._warnings.items()
        ]


@dataclass(slots=True)
class Found:
    kind: str  # A key of `KINDS`, or `job` or `node`.
    value: Object | JobSpec | NodeDescription
    locate: Callable[[Path], str]  # Gives `file:line`.

    def describe(self, path: Path = ()) -> str:
        return f"{self.locate(path)}: {self.kind.partition('.')[0]} {self.value.name}"

    def error(self, error: BadValue, *above: str | int) -> BadInput:
        whole = BadValue((*above, *error.path), error.problem)
        return BadInput(f"{self.describe(whole.path)}: {whole.message}")


class _Listed(NamedTuple):
    """What a list says of its items. The API's own lists say it once for all."""

    kind: str = ""
    api_version: str = ""

    @classmethod
    def by(cls, list_kind: str, api_version: str) -> "_Listed":
        kind = list_kind.removesuffix("List")
        return cls(kind, api_version if kind else "")


class _Head(Struct, rename="camel", gc=False):
    kind: str = ""
    api_version: str = ""
    items: list[Raw] | None = None


_decode_head = msgspec.json.Decoder(_Head | list[Raw]).decode
_decoder_for = cache(msgspec.json.Decoder)


def read_paths(paths: Iterable[str], notes: Notes) -> Iterator[Found]:
    for path in dict.fromkeys(file for given in paths for file in _files_in(given)):
        source = "<stdin>" if path == "-" else path
        data = read_bytes(path, MAX_JSON_BYTES).removeprefix(b"\xef\xbb\xbf")
        if not data or data.isspace():
            notes.warn("a file is empty", source.__str__)
        try:
            head = _decode_head(data)
        except (msgspec.DecodeError, RecursionError, UnicodeDecodeError) as error:
            if len(data) > MAX_YAML_BYTES:
                limit = f"YAML can be at most {MAX_YAML_BYTES // 2**20} MiB"
                raise BadInput(f"{source}: not valid JSON ({error}), and {limit}") from None
            for document in parse(data, source, allow_duplicates=True):
                yield from _from_tree(document, _Listed(), notes)
        else:
            yield from _JsonFile(source, data, notes).read(data, head, _Listed())


def _files_in(path: str) -> list[str]:
    if not os.path.isdir(path):
        return [path if path == "-" else os.path.normpath(path)]
    files = []
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        chosen = (name for name in names if name.lower().endswith(_SUFFIXES) and name[0] != ".")
        files += [os.path.normpath(os.path.join(directory, name)) for name in sorted(chosen)]
    files = [file for file in files if not os.path.basename(file).startswith("kustomization.")]
    if not files:
        raise BadInput(f"{path}: there is no {', '.join(_SUFFIXES)} file in it")
    return files


class _JsonFile:
    """Decodes JSON straight into types, and falls back on the YAML reader where that fails."""

    def __init__(self, source: str, data: bytes, notes: Notes) -> None:
        self._source, self._data, self._notes = source, data, notes
        self._searched_to = (0, 1)  # An offset, and its line.

    def read(self, raw: bytes | Raw, head: _Head | list[Raw], listed: _Listed) -> Iterator[Found]:
        if isinstance(head, list) or (head.items is not None and _is_list(head.kind)):
            listed = (
                _Listed() if isinstance(head, list) else _Listed.by(head.kind, head.api_version)
            )
            for item in head if isinstance(head, list) else head.items or ():
                try:
                    inner = _decode_head(item)
                except msgspec.ValidationError:
                    inner = _Head()
                yield from self.read(item, inner, listed)
            return
        kind, version = head.kind or listed.kind, head.api_version or listed.api_version
        if known := kind_read_as(kind, version):
            try:
                value = _decoder_for(KINDS[known]).decode(raw)
            except (msgspec.ValidationError, UnicodeDecodeError):
                pass
            else:
                if value.name:
                    yield Found(known, value, _PlaceInJson(self, raw))
                    return
        elif version and kind:
            found, where = _CONTAINERS_IN_JSON.search(raw), partial(_PlaceInJson(self, raw), ())
            self._notes.pass_over(kind, version, has_containers=bool(found), where=where)
            return
        yield from _from_tree(self.parse(raw), listed, self._notes)

    def parse(self, raw: bytes | Raw) -> Document:
        text, (offset, line) = bytes(raw), self._searched_to
        start = self._data.find(text, offset)
        if start < 0:
            start, offset, line = self._data.find(text), 0, 1
        self._searched_to = (start, line + self._data.count(b"\n", offset, start))
        documents = parse(text, self._source, self._searched_to[1], allow_duplicates=True)
        return documents[0] if documents else Document(self._source, line, None)


class _PlaceInJson(Struct, gc=False):
    """Finds an object's `file:line`, only when it is asked for."""

    file: _JsonFile
    raw: bytes | Raw

    def __call__(self, path: Path) -> str:
        return self.file.parse(self.raw).where(path)


def _from_tree(document: Document, listed: _Listed, notes: Notes) -> Iterator[Found]:
    value = document.value
    if isinstance(value, list):
        for item in document.items():
            yield from _from_tree(item, listed, notes)
        return
    if is_absent(value):
        return
    if not isinstance(value, Mapping):
        raise BadInput(f"{document.where()}: expected a Kubernetes object, a job or a node")
    kind = str(value.get("kind") or listed.kind)
    version = str(value.get("apiVersion") or listed.api_version)
    if "items" in value and _is_list(kind):
        own = (each for each in value.duplicates if value.lines.get(each.key) == each.line)
        _warn_of_duplicates(document, own, notes)
        items = Document(document.source, document.line, value["items"])
        yield from _from_tree(items, _Listed.by(kind, version), notes)
        return
    if not kind and isinstance(value.get("spec"), dict) and "containers" in value["spec"]:
        kind = "Pod"
    is_ours = not version and (kind in _OUR_KINDS or not value.keys() & {"metadata", "spec"})
    if is_ours and value.duplicates:
        first = value.duplicates[0]
        raise BadInput(f"{document.source}:{first.line}: {first.problem}")
    _warn_of_duplicates(document, value.duplicates, notes)
    known = kind_read_as(kind, version)
    if not is_ours and kind and not known:
        notes.pass_over(kind, version, has_containers=_has_containers(value), where=document.where)
        return
    try:
        if not is_ours:
            yield Found(known, _read_object(document, known, notes), document.where)
        elif kind.lower() == "node":
            yield Found("node", read_node_description(value), document.where)
        else:
            yield Found("job", read_job(value), document.where)
    except BadValue as error:
        raise BadInput(
            f"{document.where(error.path)}: {_title(kind, value)}{error.message}"
        ) from None


def _warn_of_duplicates(document: Document, duplicates: Iterable[Duplicate], notes: Notes) -> None:
    for key, line, _ in duplicates:
        hint = "; is a --- missing?" if key == "apiVersion" else ""
        warning = f"the key {key!r} is given twice, and the later one is used{hint}"
        notes.warn(warning, f"{document.source}:{line}".__str__)


def _read_object(document: Document, kind: str, notes: Notes) -> Object:
    def on_unknown(path: Path, hint: str) -> None:
        name = ".".join(step for step in path if isinstance(step, str))
        notes.warn(f"{name} is not a field that is honoured{hint}", lambda: document.where(path))

    if not kind:
        raise BadValue(("kind",), "this key is required")
    value = convert_leniently(document.value, KINDS[kind], on_unknown)
    if not value.name:
        raise BadValue(("metadata", "name"), "this key is required")
    return value


def _title(kind: str, value: dict[str, Any]) -> str:
    metadata = value.get("metadata")
    name = metadata.get("name") if isinstance(metadata, dict) else None
    return f"{kind} {name}: " if kind and name and isinstance(name, str) else ""


def _is_list(kind: str) -> bool:
    return not kind or kind.endswith("List")


def _has_containers(document: object) -> bool:
    unseen = [document]
    while unseen:
        if isinstance(value := unseen.pop(), dict):
            if isinstance(value.get("containers"), list):
                return True
            unseen += value.values()
        elif isinstance(value, list):
            unseen += value
    return False
