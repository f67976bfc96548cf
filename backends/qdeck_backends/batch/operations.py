"""Moving a job and changing its priority, as command-line schedulers declare them."""

import re

from qdeck_store.errors import UsageError
from qdeck_store.forms import Field
from qdeck_store.profile import Operation, TargetKind
from qdeck_store.states import State

MOVE = Operation(
    "move",
    TargetKind.JOB,
    "Move to another queue",
    (Field("queue", required=True),),
    (State.PENDING, State.HELD, State.ERROR),
)


def priority_operation(help: str, *states: State) -> Operation:
    return Operation(
        "priority", TargetKind.JOB, "Change priority", (Field("priority", help=help, required=True),), states
    )


def read_priority(text: str, lowest: int, highest: int, scheduler: str) -> int:
    if not re.fullmatch(r"[-+]?\d{1,20}", text) or not lowest <= int(text) <= highest:
        raise UsageError(f"priority: {scheduler} lets a user choose from {lowest:,} to {highest:,}, not {text!r}.")
    return int(text)
