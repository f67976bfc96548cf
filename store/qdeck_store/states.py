"""The job states that all schedulers share."""

from collections.abc import Mapping, Sequence
from enum import StrEnum


class State(StrEnum):
    """In order of precedence: an array is in the first state that one of its tasks has."""

    RUNNING = "running"
    """It is running."""
    ERROR = "error"
    """It is queued but stuck, as in Grid Engine's `Eqw`. `qdeck clear` lets it try again."""
    PENDING = "pending"
    """It is waiting for its turn."""
    HELD = "held"
    """It won't start until it is released."""
    SUSPENDED = "suspended"
    """The scheduler has paused it."""
    FINISHING = "finishing"
    """It has left the queue, or is leaving, and its outcome isn't known yet."""
    UNKNOWN = "unknown"
    """qdeck doesn't know its state, can't read its record, or no longer has its cluster. `reason` may say which."""
    FAILED = "failed"
    """It has ended, and failed."""
    CANCELLED = "cancelled"
    """It was killed."""
    ENDED = "ended"
    """It has ended, and its outcome can't be found out."""
    SUCCEEDED = "succeeded"
    """It has ended, and succeeded."""

    @property
    def is_final(self) -> bool:
        return self in FINAL

    @property
    def is_waiting(self) -> bool:
        return self in WAITING

    @property
    def predicate(self) -> str:
        """What follows "It" in a sentence."""
        odd = {
            State.ERROR: "is stuck in error",
            State.UNKNOWN: "is in an unknown state",
            State.CANCELLED: "was cancelled",
        }
        return odd.get(self) or f"{'has' if self.is_final else 'is'} {self}"


FINAL = frozenset({State.FAILED, State.CANCELLED, State.ENDED, State.SUCCEEDED})
LIVE = frozenset(State) - FINAL
WAITING = frozenset({State.PENDING, State.HELD, State.ERROR})
# The words that users name states by.
STATE_WORDS: dict[str, Sequence[State]] = {
    **{state.value: [state] for state in State},
    **{word: sorted(group) for word, group in (("live", LIVE), ("waiting", WAITING), ("done", FINAL))},
}


class Cause(StrEnum):
    """Why a job failed."""

    OUT_OF_MEMORY = "out-of-memory"
    """It ran out of memory."""
    TIME_LIMIT = "time-limit"
    """It reached its time limit."""
    NODE_FAILURE = "node-failure"
    """Its node failed."""
    PREEMPTED = "preempted"
    """It had to give way to another job."""
    NOT_STARTED = "not-started"
    """It could not be started."""
    SIGNAL = "signal"
    """A signal ended it."""
    EXIT_CODE = "exit-code"
    """It exited with a code other than 0."""


class NodeState(StrEnum):
    IDLE = "idle"
    MIXED = "mixed"
    FULL = "full"
    STARTING = "starting"
    DRAINED = "drained"
    DOWN = "down"
    UNKNOWN = "unknown"

    @classmethod
    def of_load(cls, used: int, total: int) -> "NodeState":
        """The state of a node that takes jobs."""
        return cls.IDLE if used == 0 else cls.FULL if used >= total else cls.MIXED


class Health(StrEnum):
    CONNECTING = "connecting"
    OK = "ok"
    STALE = "stale"
    NEEDS_LOGIN = "needs-login"


def array_state(counts: Mapping[str, int]) -> State:
    """The state of an array whose tasks have these counts."""
    return next((state for state in State if counts.get(state)), State.UNKNOWN)
