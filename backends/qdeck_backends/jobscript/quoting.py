"""Turning any text into sh words that no scheduler can mistake for a directive."""

import hashlib
import re
from collections.abc import Iterable
from itertools import groupby

from qdeck_store.errors import UsageError

_BARE = re.compile(r"[A-Za-z0-9_@%+:,./-][A-Za-z0-9_@%+=:,./-]*")
# qsub reads `#$` lines anywhere in a script, inside quotes too.
_BEFORE_COMMENT = re.compile(r"\n(?=[ \t]*#)")
_VARIABLE = re.compile(r"(\$\w+|\$\{\w+\})", re.ASCII)
QDECK_VARIABLE = re.compile(r"(\$QDECK_PARAM_[A-Z0-9_]*[A-Z0-9]|\$QDECK_[A-Z_]*[A-Z]|\$\{QDECK_[A-Z0-9_]+\})")


def to_bytes(text: str) -> bytes:
    try:
        return text.encode("utf-8", "surrogateescape")
    except UnicodeEncodeError:
        raise UsageError(f"{text[:40]!r} is not valid text.") from None


def digest(text: str) -> str:
    """A plain word that follows from the text, for a file's name or the end of a here-document."""
    return hashlib.sha256(to_bytes(text)).hexdigest()[:12]


def quote(text: str) -> str:
    """One word, byte for byte. It is valid UTF-8 without control characters, and none of its lines starts with #."""
    if "\0" in text:
        raise UsageError(f"{text[:40]!r} holds a NUL character, which no program can be given.")
    if _BARE.fullmatch(text):
        return text
    runs = groupby(text, lambda character: character.isprintable() or character in "\n\t")
    return "".join((_literal if plain else _printed)("".join(run)) for plain, run in runs) or "''"


def quote_all(words: Iterable[str]) -> str:
    return " ".join(map(quote, words))


def path_word(path: str) -> str:
    """A path from the config, in which a leading ~ and $VARIABLES are left for the node to fill in."""
    parts = _VARIABLE.split(re.sub(r"^~(?=/|$)", "${HOME}", path))
    return "".join(f'"{part}"' if index % 2 else quote(part) for index, part in enumerate(parts) if part)


def pattern_word(pattern: str) -> str:
    """A word in which only $QDECK_... variables are filled in."""
    parts = QDECK_VARIABLE.split(pattern)
    words = (f'"${{{part.strip("${}")}}}"' if index % 2 else quote(part) for index, part in enumerate(parts) if part)
    return "".join(words)


def _literal(text: str) -> str:
    return "'" + _BEFORE_COMMENT.sub("\n''", text.replace("'", "'\\''")) + "'"


def _printed(text: str) -> str:
    return "\"$(printf '" + "".join(f"\\{byte:03o}" for byte in to_bytes(text)) + "')\""
