"""Values as people write them. The numbers are rounded; `quantities` has the exact forms."""


def about_size(size_bytes: int) -> str:
    amount, unit = float(size_bytes), "B"
    for larger in ("Ki", "Mi", "Gi", "Ti", "Pi"):
        if abs(amount) < 1024:
            break
        amount, unit = amount / 1024, larger
    return f"{amount:.1f}".removesuffix(".0") + unit


def about_time(seconds: float) -> str:
    for unit, unit_s in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * unit_s:
            return f"{seconds / unit_s:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def with_quote(message: str, quote: str) -> str:
    """A message with the job's output that goes with it, for a reader who may see that."""
    return f"{message}: {quote}" if quote else message


def last_line(output: str) -> str:
    """What a message quotes of a job's output."""
    return "".join(output.strip().splitlines()[-1:])[-200:]


def exited_with(code: int | None) -> str:
    return f"exited with code {code}"
