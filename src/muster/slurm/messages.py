"""Messages on standard error, each after the command's name, as Slurm's are."""

import sys


def say(words: str) -> None:
    """Control characters are escaped, so that nobody's text can move the cursor."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in words)
    print(f"{sys.argv[0]}: {shown}", file=sys.stderr, flush=True)


def say_error(words: str) -> None:
    say(f"error: {words}")


def warn(words: str) -> None:
    say(f"warning: {words}")
