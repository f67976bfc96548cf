"""A waiting job's priority, its parts, and the job's place in line."""

from qdeck_backends.slurm import ids, values
from qdeck_backends.slurm.commands import Tools, slurm
from qdeck_backends.slurm.site import Site
from qdeck_backends.slurm.tables import Row, Table
from qdeck_store.answers import Rank
from qdeck_store.records import Job
from qdeck_store.text.safe import decode

_PARTS = {"A": "age", "F": "fair share", "J": "job size", "P": "partition", "Q": "QOS", "B": "association", "S": "site"}
_SPRIO_FORMAT = "|".join(f"%{letter}" for letter in (*_PARTS, "N", "T"))
# Jobs that wait for these reasons take no turn.
_OUT_OF_LINE = ("Dependency", "BeginTime", "JobHeld", "JobHold")


async def rank(tools: Tools, site: Site, job: Job) -> Rank | None:
    partition = (job.queue or "").partition(",")[0]
    table = Table("squeue", ("JobArrayID", "JobID", "PriorityLong", "Reason"), "--all", "--states=PD", f"-p{partition}")
    sprio = slurm("sprio", "--noheader", f"--jobs={ids.raw_id(job)}", f"--format={_SPRIO_FORMAT}")
    line, *parts = await tools.run_all([table.command, *([sprio] if site.has_multifactor_priority else [])])
    found = place_in_line(table.rows(line.output("squeue")), job, counts_others=not site.hides_jobs)
    if found is None or not parts:
        return found
    return Rank(priority=found.priority, place=found.place, waiting=found.waiting, parts=parse_parts(parts[0].stdout))


def place_in_line(rows: list[Row], job: Job, *, counts_others: bool) -> Rank | None:
    """The waiting tasks of an array are one entry."""
    whole = job.parent_id or job.id
    own = next((row for row in rows if row["JobArrayID"] == job.id), None)
    own = own or next((row for row in rows if row["JobArrayID"].startswith(f"{whole}_[")), None)
    if own is None:
        return None
    line = sorted(filter(_takes_a_turn, rows), key=lambda row: (-_priority(row), values.number(row["JobID"]) or 0))
    if own not in line or not counts_others:
        return Rank(priority=_priority(own))
    return Rank(priority=_priority(own), place=line.index(own) + 1, waiting=len(line))


def _priority(row: Row) -> int:
    return values.number(row["PriorityLong"]) or 0


def _takes_a_turn(row: Row) -> bool:
    return _priority(row) > 0 and not row["Reason"].startswith(_OUT_OF_LINE)


def parse_parts(output: bytes) -> dict[str, float]:
    """Those that are not zero, from the first row: a job has one for each of its partitions."""
    cells = decode(output).partition("\n")[0].split("|")
    if len(cells) != len(_PARTS) + 2:
        return {}
    *weighted, nice, tres = (cell.strip() for cell in cells)
    parts = {name: values.number(cell) or 0 for name, cell in zip(_PARTS.values(), weighted, strict=True)}
    parts["resources"] = sum(values.number(each) or 0 for each in values.tres(tres).values())
    # Slurm subtracts the nice value, so a negative one adds to the priority.
    niceness = values.number(nice.removeprefix("-")) or 0
    parts["nice"] = niceness if nice.startswith("-") else -niceness
    return {name: amount for name, amount in parts.items() if amount}
