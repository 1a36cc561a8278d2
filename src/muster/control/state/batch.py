"""The outcome of one step: what to store, and what to say once that is stored."""

from muster.control.state.live_node import LiveNode, Session
from muster.model.records import Attempt, Changes
from muster.model.wire import protocol


class Batch:
    """Every part of the cluster adds to this one object, which is cleared after each commit."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        """Starts anew, and leaves a copy that was taken before as it is."""
        self.changes = Changes()
        self.messages: list[tuple[int, protocol.Message]] = []  # By connection.
        self.hang_up: list[int] = []
        self.topics: set[str] = set()  # What changed, for those who watch: job ids too.
        self.begun: list[Attempt] = []  # Their nodes now know them.
        self.ended: list[Attempt] = []
        self.log_lines: list[tuple[str, str, dict[str, object]]] = []
        # For metrics:
        self.placed = 0
        self.waits_s: list[float] = []  # Of first attempts, since submission.
        self.events: list[tuple[str, str]] = []  # Kinds and causes.
        self._drafts: list[tuple[Session, protocol.Assign]] = []

    def log(self, level: str, event: str, **fields: object) -> None:
        self.log_lines.append((level, event, fields))

    def tell_watchers_of(self, node: LiveNode) -> None:
        """For a change in a node that shows in the views of its jobs."""
        self.topics.update(attempt.job_id for attempt in node.attempts.values())

    def draft_for(self, session: Session, adding_bytes: int = 0) -> protocol.Assign:
        """The message that this step will send on the connection, or the next if that is full."""
        if session.draft is None or session.draft_bytes > protocol.MAX_SERVER_MESSAGE_BYTES // 4:
            session.revision += 1
            session.draft, session.draft_bytes = protocol.Assign(session.revision), 0
            self.messages.append((session.connection, session.draft))
            self._drafts.append((session, session.draft))
        session.draft_bytes += adding_bytes
        return session.draft

    def take_messages(self, serial: int) -> "Batch":
        """Removes what is to be said to agents, and returns it as a batch of its own."""
        self.close_drafts(serial)
        said = Batch()
        said.messages, said.hang_up = self.messages, self.hang_up
        self.messages, self.hang_up, self._drafts = [], [], []
        return said

    def close_drafts(self, serial: int) -> None:
        """Stamps each message with the serial of the commit that it follows."""
        for session, draft in self._drafts:
            draft.serial = session.serial_told = serial
            session.draft = None
