"""Each message that a release sends, to or from an agent or a provider, means the same today."""

import json

import msgspec
import pytest

from tests.compatibility.recording.frames import EXAMPLES, codec_of, digest_of, record
from tests.compatibility.values import losses, plain


def frames_of(release, direction):
    """Yields each with its bytes."""
    for frame in map(json.loads, release.text("frames.jsonl").splitlines()):
        if frame["direction"] == direction:
            yield frame, frame["line"].encode() if "line" in frame else bytes.fromhex(frame["hex"])


@pytest.mark.parametrize("direction", EXAMPLES)
def test_a_frame_is_read_with_nothing_lost(release, direction):
    decode, _ = codec_of(direction)
    for frame, data in frames_of(release, direction):
        assert not list(losses(frame["means"], plain(decode(data))))


@pytest.mark.parametrize("direction", EXAMPLES)
def test_a_frame_is_written_with_all_that_the_release_wrote(release, direction):
    """A field that gains a default may vanish from the wire, where the release requires it."""
    decode, encode = codec_of(direction)
    for frame, data in frames_of(release, direction):
        read = msgspec.json.decode if "line" in frame else msgspec.msgpack.decode
        assert not list(losses(read(data), read(encode(decode(data)))))


def test_the_recorder_has_an_example_of_every_field():
    assert {frame["direction"] for frame in record()} == set(EXAMPLES)


def test_heartbeats_have_the_same_digest(release):
    """Or a server would ask each older agent for its whole list at every beat."""
    decode, _ = codec_of("from_agent")
    reports = [pair for pair in frames_of(release, "from_agent") if "digest" in pair[0]]
    assert reports
    for frame, data in reports:
        assert digest_of(decode(data)) == frame["digest"]
