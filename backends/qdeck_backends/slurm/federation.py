"""Federations, in which a job that was submitted to one cluster may run on another.

The cluster that it was submitted to is its origin. Once it starts elsewhere, the origin shows it only as REVOKED.
"""

import re
from typing import NamedTuple

from qdeck_backends.slurm import ids, values

REVOKED = "REVOKED"
# A federated job's id has its origin's number above these bits.
_LOCAL_BITS = 26
_MEMBER = re.compile(r"^(Self|Sibling): +([\w.-]+):\S* ID:(\d+)", re.MULTILINE | re.ASCII)


class Federation(NamedTuple):
    """Empty for a cluster that is in none."""

    own_name: str | None = None
    own_number: int = 0
    siblings: tuple[str, ...] = ()

    def is_origin_of(self, job_id: str) -> bool:
        return bool(self.siblings) and _origin(job_id) == self.own_number

    def is_guest(self, job_id: str) -> bool:
        """Whether the job was submitted to a sibling."""
        return bool(self.siblings) and _origin(job_id) not in (0, self.own_number)

    @property
    def everywhere(self) -> str:
        return f"--clusters={','.join((self.own_name or '', *self.siblings))}"


def parse_federation(text: str) -> Federation:
    """From `scontrol show federation`."""
    members = _MEMBER.findall(text)
    siblings = tuple(name for role, name, _ in members if role == "Sibling")
    own = (Federation(name, int(number), siblings) for role, name, number in members if role == "Self")
    return next(own, Federation())


def _origin(job_id: str) -> int:
    return (values.number(ids.job_number(job_id)) or 0) >> _LOCAL_BITS
