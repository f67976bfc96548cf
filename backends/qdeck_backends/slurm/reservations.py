"""Reservations, and which of them the user may run in."""

import re
from collections.abc import Collection
from typing import NamedTuple

from qdeck_backends.slurm import values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.site import Site, own_accounts
from qdeck_store.text.safe import decode

SHOW_RESERVATIONS = slurm("scontrol", "--oneliner", "show", "reservation")


class Reservation(NamedTuple):
    name: str
    is_mine: bool


class Booking(NamedTuple):
    """A reservation in full, whether it has begun or not."""

    name: str
    is_mine: bool
    is_active: bool
    is_maintenance: bool
    starts_at: int | None
    ends_at: int | None
    nodes: tuple[str, ...]
    has_whole_nodes: bool
    cpus: int


class Reservations:
    """Asks again only when other nodes are reserved than before. Each survey starts with a new one."""

    def __init__(self, tools: Tools, site: Site) -> None:
        self._tools, self._site = tools, site
        self._reserved: frozenset[str] = frozenset()
        self._by_node: dict[str, Reservation] = {}

    async def of_nodes(self, reserved: Collection[str]) -> dict[str, Reservation]:
        if reserved and frozenset(reserved) != self._reserved:
            result = await self._tools.run(SHOW_RESERVATIONS)
            text = decode(result.stdout)
            has_accounts = re.search(r" Accounts=[^(]", text)
            accounts = await own_accounts(self._tools, self._site.user) if has_accounts else []
            self._by_node = parse_reservations(text, self._site.user, self._site.groups, accounts)
        self._reserved = frozenset(reserved)
        return self._by_node if reserved else {}


def parse_reservations(
    text: str, user: str | None, groups: Collection[str], accounts: Collection[str]
) -> dict[str, Reservation]:
    """The active reservation of each node. Where several overlap, the user's own."""
    by_node: dict[str, Reservation] = {}
    for booking in parse_bookings(text, user, groups, accounts):
        for node in booking.nodes if booking.is_active else ():
            if booking.is_mine or node not in by_node:
                by_node[node] = Reservation(booking.name, booking.is_mine)
    return by_node


def parse_bookings(text: str, user: str | None, groups: Collection[str], accounts: Collection[str]) -> list[Booking]:
    bookings = []
    mine = {"Users": [user or ""], "Groups": groups, "Accounts": accounts}
    for line in re.findall(r"^ReservationName=.*", text, re.MULTILINE):
        table = dict(reversed(re.findall(r"(\w+)=(\S*)", line)))
        verdicts = [_admits(listed, mine[key]) for key in mine if (listed := values.text(table.get(key, "")))]
        booking = Booking(
            table["ReservationName"],
            is_mine=bool(verdicts) and all(verdicts),
            is_active=table.get("State") == "ACTIVE",
            is_maintenance="MAINT" in table.get("Flags", "").split(","),
            starts_at=values.number(table.get("StartTime", "")),
            ends_at=values.number(table.get("EndTime", "")),
            nodes=tuple(values.hosts(values.text(table.get("Nodes", "")))),
            has_whole_nodes="CoreIDs" not in table,
            cpus=values.number(values.tres(table.get("TRES", "")).get("cpu", "")) or 0,
        )
        bookings.append(booking)
    return bookings


def _admits(listed: str, names: Collection[str]) -> bool:
    """A list names either those who may use it or, with minus signs, those who may not."""
    if listed.startswith("-"):
        return any(f"-{name}" not in listed.split(",") for name in names)
    return any(name in listed.split(",") for name in names)
