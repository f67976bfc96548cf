"""The schedd's queue, with the processes that a late-materialising cluster (a factory) has yet to make."""

import asyncio
from collections.abc import AsyncGenerator, Collection, Iterable, Sequence
from contextlib import aclosing
from itertools import chain, islice
from typing import NamedTuple

from qdeck_backends.htcondor.classads import Records, among, number, string
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.ids import cluster_of, selection
from qdeck_backends.htcondor.jobs import MOST_PROCESSES, NOT_SKIPPED, QUEUE, UNMADE, job_of, read_job
from qdeck_backends.transport.base import Transport
from qdeck_store.bad_records import PARSING_ERRORS, as_unread_tasks, unreadable
from qdeck_store.errors import BadReply, UsageError
from qdeck_store.jobfile.task_ranges import MAX_TASKS, overlap, parse_runs
from qdeck_store.ranges import IdSet, each_task, labelled, task_rows
from qdeck_store.records import Job
from qdeck_store.states import State

_PAUSES = {0: State.PENDING, 1: State.HELD}
_REMOVED_FACTORY = 3
# In place of a pause, where the account of a factory can't be read.
_UNREAD_FACTORY = -99


class Unmade(NamedTuple):
    """A factory's processes from `first` on."""

    # One of the cluster's records, for what its processes share.
    sample: bytes
    first: int
    pause: int
    # The task numbers of the whole cluster, if they aren't the process numbers; for a rerun, those picked.
    tasks: str | None

    def jobs(self) -> list[Job]:
        try:
            return [] if self.pause == _REMOVED_FACTORY else self._jobs()
        except PARSING_ERRORS as error:
            return [as_unread_tasks(unreadable(self.sample.partition(b"\t")[0].decode(), error))]

    def _jobs(self) -> list[Job]:
        row = QUEUE.row(self.sample)
        total = number(row["total"]) or 0
        if self.pause == _UNREAD_FACTORY or total > MOST_PROCESSES:
            raise BadReply("condor_q's account of its job factory is not recognised.")
        fresh = {"process": b"0", "status": b"1", "starts": b"0", "out": b"", "err": b""}
        model = job_of(row | fresh | ({"task": b"0"} if self.tasks and not number(row["is_rerun"]) else {}))
        state = _PAUSES.get(self.pause, State.ERROR)
        reason = "HTCondor has stopped making this cluster's jobs." if state is State.ERROR else None
        model = model._replace(state=state, native_state=UNMADE, reason=reason)
        runs, labels = [range(self.first, total)], self._task_numbers()
        if labels and number(row["is_rerun"]):
            runs, labels = [overlap(runs[0], picked) for picked in labels], []
        elif labels:
            runs = [range(self.first, min(total, sum(map(len, labels))))]
        if not model.parent_id:
            return [model] if any(runs) else []
        rows = task_rows(f"{model.parent_id}.", *labelled(filter(None, runs), labels, 0))
        jobs = [model._replace(**each._asdict()) for each in rows]
        # Each process of a DAG's node has an id that is not in step with the others'.
        return list(islice(each_task(jobs), MAX_TASKS)) if handle_of(model).dag else jobs

    def _task_numbers(self) -> list[range]:
        try:
            return parse_runs(self.tasks) if self.tasks else []
        except UsageError:
            return []


def parse_record(record: bytes | Unmade) -> Iterable[Job]:
    return (read_job(QUEUE, record),) if isinstance(record, bytes) else record.jobs()


class _SeenFactories:
    """The factories seen in one reply."""

    def __init__(self) -> None:
        self.unmade: dict[int, Unmade] = {}

    def strip(self, record: bytes) -> bytes:
        """The record without its factory column."""
        if record.endswith(b"\t"):
            return record
        try:
            row = QUEUE.row(record)
            made, present, pause, tasks = row["factory"].split(b" ", 3)
            cluster, process = int(row["cluster"]), number(row["process"])
            # A factory's own ad is read only when none of its jobs was listed, so those present are new.
            first = int(made) - int(present) if process is None else max(int(made), process + 1)
            stripped = record[: -len(row["factory"])]
            seen = self.unmade.get(cluster)
            self.unmade[cluster] = Unmade(seen.sample if seen else stripped, max(0, first), int(pause), string(tasks))
        except (BadReply, ValueError) as error:
            if (owner := number(record.partition(b"\t")[0])) is None or b"\t" not in record:
                raise BadReply(f"condor_q's reply is not recognised: {error}") from None
            stripped = record[: record.rindex(b"\t") + 1]
            self.unmade.setdefault(owner, Unmade(stripped, 0, _UNREAD_FACTORY, None))
        return stripped


class Lister:
    def __init__(self, transport: Transport) -> None:
        self._transport = transport
        # Between making its jobs, a factory is missing from a listing, though it isn't over.
        self._factories: set[int] = set()

    async def find_factories(self, constraint: str) -> list[Unmade]:
        result = await self._transport.run(QUEUE.command("-factory", "-allusers", "-constraint", constraint))
        factories = _SeenFactories()
        for record in Records("condor_q").whole(result.output("condor_q")):
            factories.strip(record)
        self._factories.update(factories.unmade)
        return list(factories.unmade.values())

    async def records(
        self, constraint: str, within: Collection[int] | None = None, absent: set[int] | None = None
    ) -> AsyncGenerator[Sequence[bytes | Unmade], None]:
        """`within` names the clusters that the constraint is about; None is all. Those seen are taken from `absent`."""
        absent = absent if absent is not None else set()
        expected = set(self._factories) if within is None else self._factories.intersection(within)
        command = QUEUE.command("-allusers", "-stream-results", "-constraint", f"{constraint} && {NOT_SKIPPED}")
        records, factories = Records("condor_q"), _SeenFactories()
        async with aclosing(self._transport.stream(command)) as chunks:
            async for chunk in chunks:
                batch = list(map(factories.strip, records.feed(chunk)))
                if expected or absent:
                    seen = {number(each) for each in {record.partition(b"\t")[0] for record in batch}}
                    expected -= seen
                    absent -= seen
                yield batch
        records.finish()
        unmade = list(factories.unmade.values())
        if expected:
            unmade += await self.find_factories(among("ClusterId", expected))
        known = {int(each.sample.partition(b"\t")[0]) for each in unmade}
        self._factories = (self._factories - (expected - known)) | known
        absent -= self._factories
        yield unmade

    async def select(self, constraint: str, within: Collection[int] = ()) -> list[Job]:
        jobs: list[Job] = []
        async with aclosing(self.records(constraint, within)) as batches:
            async for batch in batches:
                jobs += chain.from_iterable(map(parse_record, batch))
                await asyncio.sleep(0)
        return jobs

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        # Only a factory's other processes tell of those that it has yet to make.
        wanted = {job.parent_id or job.id if cluster_of(job.id) in self._factories else job.id for job in jobs}
        found = await self.select(selection(wanted).constraint, set(map(cluster_of, wanted)))
        return list(IdSet(wanted).within(found))
