"""The frames of a *stream*: a two-way channel from a client into one live attempt.

They pass as MessagePack, on the client's WebSocket and then on the agent's second connection. The
client's first frame says what the stream is for. The node answers `Opened`, and at last `Ended`.

Each side may have `WINDOW` frames of `Data` that the other has not yet `Taken`. So a slow reader
holds up only its own stream, and nobody in between has to keep more than that.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, msgpack

from muster.model.wire.attempts import Amount, Id, Words

WINDOW = 8
MOST_DATA_BYTES = 128 * 1024
STEP_DATA_BYTES = 32 * 1024  # Less, since a user may have many more streams of steps.
LONGEST_QUOTE = 200  # Of a command, in an event.
MAX_FRAME_BYTES = 2 * MOST_DATA_BYTES
KEEP_ALIVE_S = 5.0  # A client sends `Size` at least this often, and the server `Taken(0)`.
SILENCE_S = 60.0  # After this long without a frame, either takes the other to be gone.

_Word = Annotated[str, Meta(pattern=r"^[^\x00]*\Z")]
_Cells = Annotated[int, Meta(ge=0, le=65535)]
# The command's own process; every process of its steps and of `exec`; or all of the attempt's.
Addressee = Literal["command", "steps", "all"]


class Frame(Struct, tag=True, tag_field="t", omit_defaults=True):
    pass


class Size(Frame):
    """Of the client's window. Zero where it has none."""

    rows: _Cells = 0
    columns: _Cells = 0


class Attach(Frame):
    """Feeds the attempt's own standard input. Its output comes with its logs."""

    offset: Amount = 0  # How many bytes earlier streams have brought for certain.
    size: Size | None = None


class Exec(Frame):
    """Runs a command inside the attempt."""

    argv: Annotated[tuple[_Word, ...], Meta(min_length=1)]
    stdin: bool = False
    term: _Word | None = None  # With this, it gets a terminal of that type.
    size: Size | None = None


class Forward(Frame):
    """Connects to one of the attempt's ports."""

    port: Words  # Its name.


class Step(Frame):
    """Connects a step's launcher to its runner in the attempt. See `muster.steps`."""

    id: Id
    command: Annotated[str, Meta(max_length=LONGEST_QUOTE)] = ""  # Only for the event.
    resume: bool = False  # The runner was there before, so no new one is to be started.


class Signal(Frame):
    """Signals some of the attempt's processes. The only answer is `Ended`."""

    name: Annotated[str, Meta(pattern=r"^SIG[A-Z0-9]{1,10}\Z")]  # Numbers differ among machines.
    to: Addressee = "command"


class Opened(Frame):
    pass


class Data(Frame):
    data: Annotated[bytes, Meta(max_length=MOST_DATA_BYTES)] = b""  # Empty: there is no more.
    stderr: bool = False


class Taken(Frame):
    frames: Annotated[int, Meta(ge=0, le=WINDOW)] = 1


class Ended(Frame):
    """The last frame to a client. To a node, it says that a step's launcher has hung up."""

    exit_code: Annotated[int, Meta(ge=0, le=255)] | None = None
    reason: Words | None = None  # If it was refused or cut short.
    message: Words = ""


# The reason after which a client may open the stream again.
LINK_LOST = "link_lost"

Opening = Attach | Exec | Forward | Signal | Step
Passing = Opened | Data | Size | Taken | Ended
encode = msgpack.Encoder().encode
decode = msgpack.Decoder(Opening | Passing).decode
