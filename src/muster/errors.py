"""Failures that are told to the user as they are. Anything else that is raised is a bug."""


class MusterError(Exception):
    """A stable `reason` for programs, and a message that names the cause and the remedy."""

    exit_status = 1

    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles it whatever its class takes, so that it can come back from a worker process."""
        return type(self).__new__, (type(self), self.message), vars(self)


class BadInput(MusterError):
    """Wrong usage, a bad file or a malformed request."""

    exit_status = 2

    def __init__(self, message: str) -> None:
        super().__init__("bad_input", message)


class NotFound(MusterError):
    def __init__(self, message: str) -> None:
        super().__init__("not_found", message)


class Forbidden(MusterError):
    """The token is good, but not for this."""

    def __init__(self, message: str) -> None:
        super().__init__("forbidden", message)


class Refused(MusterError):
    """The request is well formed, but not possible as things stand. Nothing was changed."""


class Unavailable(MusterError):
    """The server or its store cannot be used just now. Trying again may work."""


class TimedOut(MusterError):
    """What was waited for has not happened yet."""

    def __init__(self, message: str) -> None:
        super().__init__("timed_out", message)
