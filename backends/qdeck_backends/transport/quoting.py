"""Any bytes as sh source. The source is plain ASCII, so it reads the same in every shell and locale."""

import re

from qdeck_store.errors import UsageError

NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")

_PLAIN = re.compile(rb"[\t\n -~]*")
_IN_FORMAT = [
    chr(byte) if _PLAIN.fullmatch(bytes([byte])) and byte not in b"%\\'" else f"\\{byte:03o}" for byte in range(256)
]
# Small enough for one argument, should printf not be built in.
_PRINTF_BYTES = 16384


def quote(word: str) -> str:
    """One sh word that stands for exactly this text."""
    try:
        data = word.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise UsageError("An argument or variable holds text that isn't valid Unicode.") from None
    if b"\0" in data:
        raise UsageError("An argument or variable can't hold a NUL character.")
    if _PLAIN.fullmatch(data):
        return "'" + word.replace("'", "'\\''") + "'"
    # Command substitution drops final newlines.
    body = data.rstrip(b"\n")
    return f'"$({printing(body)})"' + (quote("\n" * (len(data) - len(body))) if body != data else "")


def quote_path(path: str) -> str:
    """Like `quote`, but a leading ~ is the home folder, and the result never looks like an option."""
    if path == "~" or path.startswith("~/"):
        return '"$HOME"' + quote(path[1:])
    return quote(path if path.startswith("/") else f"./{path}")


def printing(data: bytes) -> str:
    """sh commands that print exactly these bytes."""
    pieces = (data[start : start + _PRINTF_BYTES] for start in range(0, len(data), _PRINTF_BYTES))
    formats = (piece.decode("latin-1").translate(_IN_FORMAT) for piece in pieces)
    return "; ".join("printf '" + re.sub("^-", r"\\055", each) + "'" for each in formats) or ":"


def export(name: str, value: str) -> str:
    if not NAME.fullmatch(name):
        raise UsageError(f"{name!r} is not a valid name for an environment variable.")
    return f"{name}={quote(value)}; export {name}"
