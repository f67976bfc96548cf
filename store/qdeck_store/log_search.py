"""A search of part of a log on its host, and the answer. These pass through the socket, and are not stored."""

from msgspec import Struct


class LogSearch(Struct, frozen=True):
    # Extended regular expressions over bytes. A line is wanted if it matches any.
    patterns: list[bytes]
    offset: int
    length: int
    # The search stops once about so many bytes have been found.
    most: int
    # Whether the range's first and last lines are wanted too, since each may be only a part of a line.
    keeps_edges: bool


class LogExcerpt(Struct, frozen=True):
    # Each with its offset.
    lines: list[tuple[int, bytes]]
    # No wanted line before this offset is missing.
    end: int
    # The whole log's size now.
    size: int
    is_cut_short: bool = False
    # Why the host could not search, if so.
    problem: str | None = None
