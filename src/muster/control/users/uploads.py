"""Archives of users' directories. They are in the store, so that a failover keeps them."""

from muster.control.state.cluster import Cluster
from muster.errors import NotFound, Refused
from muster.model.records import Table, Upload, piece_key
from muster.model.uploads import pieces_in
from muster.model.wording import about_size

KEPT_S = 7 * 86_400.0  # Since it was last used.
KEPT_BYTES = 2 * 2**30
_SPARED_S = 600.0  # So that one is still there when its job is submitted.


def offer(cluster: Cluster, key: str, size_bytes: int) -> Upload:
    """Begins or resumes an upload. The result's `pieces` have arrived, and need not be sent."""
    cluster.check_room()
    upload = cluster.users.uploads.get(key)
    if upload is None or upload.size_bytes != size_bytes:
        if upload and key in _in_use(cluster):
            raise Refused("upload_in_use", "an upload of that digest has another size")
        _make_room(cluster, size_bytes)
        upload = Upload(size_bytes, cluster.now)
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


def _make_room(cluster: Cluster, size_bytes: int) -> None:
    uploads = cluster.users.uploads
    excess = sum(upload.size_bytes for upload in uploads.values()) + size_bytes - KEPT_BYTES
    unused = _unused(cluster, _SPARED_S) if excess > 0 else []
    if excess > sum(uploads[key].size_bytes for key in unused):
        words = f"unfinished jobs' uploads fill the {about_size(KEPT_BYTES)} that the server keeps"
        raise Refused("uploads_full", f"{words}. Try again when some have finished.")
    while excess > 0:
        excess -= uploads[unused[0]].size_bytes
        _drop(cluster, unused.pop(0))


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
