"""`run --upload`."""

import os
from hashlib import sha256
from pathlib import Path

from muster.cli.output import complain, write
from muster.client.client import Client
from muster.client.packing import pack
from muster.home import Home
from muster.model.wording import about_size, counted


def send(client: Client, directory: str) -> str:
    """Returns the digest to submit the job with."""
    archive, entries = pack(Path(directory), leave_out=Path(Home().path))
    digest, size = sha256(archive).hexdigest(), about_size(len(archive))
    upload = client.offer_upload(digest, len(archive))
    if (start := upload.pieces * upload.piece_bytes) >= len(archive):
        complain(f"the server has these {counted(entries, 'file')} already")
        return digest
    for offset in range(start, len(archive), upload.piece_bytes):
        if os.isatty(2):
            write(2, f"\rmuster: uploading {about_size(offset)} of {size}\x1b[K".encode())
        piece = archive[offset : offset + upload.piece_bytes]
        client.add_to_upload(digest, offset // upload.piece_bytes, piece)
    if os.isatty(2):
        write(2, b"\r\x1b[K")
    complain(f"uploaded {counted(entries, 'file')}, {size}")
    return digest
