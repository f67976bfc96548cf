"""Every failure that a user can meet: one clear sentence and an exit status."""

import difflib
from collections.abc import Iterable

NEEDS_WSL = "On Windows, qdeck needs WSL. Run `wsl --install`, then install qdeck and use it in the WSL terminal."


class QdeckError(Exception):
    """Something failed; the message is fit to show as it is."""

    exit_status = 1


class UsageError(QdeckError):
    """The command, config or job file is wrong."""

    exit_status = 2


class Refused(QdeckError):
    """The request was understood and certainly not carried out."""


class PutOff(QdeckError):
    """Nobody asked the question, and the polling budget has no room for it now."""


class Unreachable(QdeckError):
    """No whole answer came, so a request may or may not have been carried out."""


class NotConnected(Unreachable):
    """No connection could be made, so nothing was sent."""


class NeedsLogin(NotConnected):
    """Only the user can get in; trying again unasked could lock the account.

    With `may_retry` it can't, so the cluster is still polled.
    """

    def __init__(self, *message: object, may_retry: bool = False) -> None:
        super().__init__(*message)
        self.may_retry = may_retry


class BadReply(Unreachable):
    """An answer came, but it was truncated, too large or not recognised."""


class NoAccounting(QdeckError):
    """The site keeps no record of finished jobs."""


class OutcomeUnknown(QdeckError):
    """A request was sent, and its effect has not been seen yet."""

    exit_status = 3


class StoreError(QdeckError):
    """The store can't be used."""


def os_error_sentence(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}."


def suggestion(word: str, known: Iterable[str]) -> str:
    """The end of a sentence about a misspelt word: its likeliest meaning, or a full stop."""
    close = difflib.get_close_matches(word.lower(), list(known), n=1, cutoff=0.7)
    return f"; did you mean {close[0]!r}?" if close else "."
