"""Sizes, durations and dates as Grid Engine writes them. What can't be read is None."""

import math
import re
from datetime import UTC, datetime

_SIZE = re.compile(r"(-?\d{1,20}(?:\.\d*)?)([kmgtKMGT]?)B?", re.ASCII)
_CLOCK = re.compile(r"(?:(\d{0,9}):(\d{0,9}):)?(\d{0,12})(?:\.\d+)?s?", re.ASCII)
# SGE's qacct, then Univa's. Listings and the newest qacct use ISO 8601.
_DATES = ("%a %b %d %H:%M:%S %Y", "%m/%d/%Y %H:%M:%S.%f", "%m/%d/%Y %H:%M:%S")


def number(text: str | None) -> float | None:
    """A figure, perhaps with the `s` of qacct, or the `(0 1)` that names the devices of a Univa resource map."""
    try:
        value = float((text or "").partition("(")[0].strip().removesuffix("s"))
    except ValueError:
        return None
    return value if math.isfinite(value) and abs(value) < 2**62 else None


def count(text: str | None) -> int | None:
    value = number(text)
    return None if value is None else int(value)


def size(text: str | None) -> int | None:
    """Bytes. A small letter is a power of 1000, a capital one of 1024."""
    match = _SIZE.fullmatch((text or "").strip())
    if not match:
        return None
    base = 1000 if match[2].islower() else 1024
    value: int = round(float(match[1]) * base ** " kmgt".index(match[2].lower() or " "))
    return value if abs(value) < 2**62 else None


def seconds(text: str | None) -> int | None:
    """`3600`, `1:00:00` or `1::`."""
    match = _CLOCK.fullmatch((text or "").strip())
    if not match or not any(match.groups()):
        return None
    return sum(int(part or 0) * scale for part, scale in zip(match.groups(), (3600, 60, 1), strict=True))


def epoch(text: str | None) -> float | None:
    """Seconds since 1970, which Univa and Altair count in milliseconds and their successors in microseconds."""
    value = number(text)
    while value and value > 1e11:
        value /= 1000
    return value or None


def date(text: str | None) -> float | None:
    """A date printed under TZ=UTC."""
    if not text:
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return next(filter(None, (_formatted(text, layout) for layout in _DATES)), None)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() or None


def _formatted(text: str, layout: str) -> float | None:
    try:
        return datetime.strptime(text, layout).replace(tzinfo=UTC).timestamp()
    except ValueError:
        return None


def pairs(text: str) -> dict[str, str]:
    """A list such as `h_rt=60,exclusive`, in which a bare name means true."""
    parts = (part.strip().partition("=") for part in text.split(","))
    return {name: value if equals else "true" for name, equals, value in parts if name and name != "NONE"}
