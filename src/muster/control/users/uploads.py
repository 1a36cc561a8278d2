"""Archives of users' directories. They are in the store, so that a failover keeps them.

Each user has room of their own, so nobody's uploads can keep out another's.
"""

from muster.control.state.cluster import Cluster
from muster.errors import NotFound, Refused
from muster.model.records import Table, Upload, piece_key
from muster.model.uploads import PIECE_BYTES, pieces_in
from muster.model.wording import about_size

KEPT_S = 7 * 86_400.0  # Since it was last used.
MOST_BYTES = 2 * 2**30  # Of one user's. Also of everyone's together, as far as unused ones can go.
_SMALLEST_BYTES = 64 * 1024  # What any counts as, so that their number is bounded too.
_SPARED_S = 600.0  # So that one is still there when its job is submitted.


def offer(cluster: Cluster, user: str, key: str, size_bytes: int) -> Upload:
    """Begins or resumes an upload. The result's `pieces` have arrived, and need not be sent."""
    cluster.check_room()
    upload = cluster.users.uploads.get(key)
    if upload is None or upload.size_bytes != size_bytes:
        if upload and key in _in_use(cluster):
            raise Refused("upload_in_use", "an upload of that digest has another size")
        _make_room(cluster, user, size_bytes)
        upload = Upload(size_bytes, cluster.now, owner=user)
    return _touch(cluster, key, upload)


def add_piece(cluster: Cluster, key: str, number: int, data: bytes) -> Upload:
    cluster.check_room()
    upload = cluster.users.uploads.get(key)
    if upload is None or not 0 <= number <= upload.pieces or number >= pieces_in(upload.size_bytes):
        raise NotFound("no upload is waiting for that piece; offer it again")
    if number == upload.pieces:
        cluster.batch.changes.put(Table.UPLOAD_PIECES, piece_key(key, number), data)
        upload.pieces += 1
    return _touch(cluster, key, upload)


def use(cluster: Cluster, key: str) -> None:
    """Checks that an upload is complete, and notes that a job has just used it."""
    upload = cluster.users.uploads.get(key)
    if upload is None or upload.pieces < pieces_in(upload.size_bytes):
        words = "its uploaded files are not there; use `muster run --upload` again"
        raise Refused("no_upload", words)
    _touch(cluster, key, upload)


def drop_old(cluster: Cluster) -> None:
    for key in _unused(cluster, 0 if cluster.lack_of_room else KEPT_S):
        _drop(cluster, key)


def _make_room(cluster: Cluster, user: str, size_bytes: int) -> None:
    uploads = cluster.users.uploads
    theirs = {k: max(u.size_bytes, _SMALLEST_BYTES) for k, u in uploads.items() if u.owner == user}
    unused = _unused(cluster, _SPARED_S)
    spare = [key for key in unused if key in theirs and uploads[key].pieces]
    spare += [key for key in theirs if not uploads[key].pieces]  # Nothing of these was sent.
    excess = sum(theirs.values()) + size_bytes - MOST_BYTES
    if excess > sum(map(theirs.__getitem__, spare)):
        words = f"the recent uploads of {user}, and those of their unfinished jobs, fill their"
        raise Refused("uploads_full", f"{words} {about_size(MOST_BYTES)}. Try again in a while.")
    _drop_first(cluster, {key: theirs[key] for key in spare}, excess)
    stored = {key: min(u.size_bytes, u.pieces * PIECE_BYTES) for key, u in uploads.items()}
    excess = sum(stored.values()) + size_bytes - MOST_BYTES
    _drop_first(cluster, {key: stored[key] for key in unused if key in stored}, excess)


def _drop_first(cluster: Cluster, sizes: dict[str, int], excess_bytes: int) -> None:
    for key, size_bytes in sizes.items():
        if excess_bytes > 0:
            excess_bytes -= size_bytes
            _drop(cluster, key)


def _in_use(cluster: Cluster) -> set[str | None]:
    return {version.upload for job in cluster.jobs.values() for version in job.versions.values()}


def _unused(cluster: Cluster, for_s: float) -> list[str]:
    """The uploads that no live job has and nobody has used for so long, least recent first."""
    uploads = cluster.users.uploads.items()
    old = {key: upload.used_at for key, upload in uploads if upload.used_at + for_s < cluster.now}
    return sorted(set(old).difference(_in_use(cluster)), key=old.__getitem__) if old else []


def _touch(cluster: Cluster, key: str, upload: Upload) -> Upload:
    upload.used_at = cluster.now
    cluster.users.uploads.put(key, upload)
    return upload


def _drop(cluster: Cluster, key: str) -> None:
    cluster.users.uploads.drop(key)
    cluster.batch.changes.purge(Table.UPLOAD_PIECES, f"{key}/")
