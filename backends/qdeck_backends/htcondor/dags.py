"""Following DAGs: their tasks in the queue, and in the history."""

from collections import ChainMap, Counter, defaultdict
from collections.abc import AsyncGenerator, Hashable, Iterable, Sequence
from contextlib import aclosing, suppress
from typing import NamedTuple

from qdeck_backends.htcondor import dag_verdicts, outcomes
from qdeck_backends.htcondor.accounting import Accounting
from qdeck_backends.htcondor.classads import number
from qdeck_backends.htcondor.dag_nodes import (
    Place,
    Places,
    all_jobs_of,
    as_a_node,
    as_queued,
    as_task,
    gathered,
    note_place,
    still_open,
)
from qdeck_backends.htcondor.handle import handle_of
from qdeck_backends.htcondor.ids import cluster_of
from qdeck_backends.htcondor.jobs import dag_facts
from qdeck_backends.htcondor.lister import Lister, Unmade, parse_record
from qdeck_backends.transport.base import Transport, batches
from qdeck_store.errors import NoAccounting
from qdeck_store.records import Job
from qdeck_store.states import State

_DAGS_IN_A_QUESTION = 1000


class InDag(NamedTuple):
    """A record of the queue, with what only another record tells of it."""

    record: bytes | Unmade
    place: Place

    def jobs(self) -> list[Job]:
        return [still_open(as_task(job, self.place)) for job in parse_record(self.record) if not job.is_unread]


class Dags:
    def __init__(self, transport: Transport, lister: Lister) -> None:
        self._transport, self._lister = transport, lister
        # Of the DAGMan jobs that are in the queue, or whose nodes still are.
        self._places: dict[int, Place] = {}
        # How many tasks each DAG had, of those that were last asked about and were over.
        self.sizes: dict[str, int] = {}

    async def placed(
        self, listing: AsyncGenerator[Sequence[bytes | Unmade], None]
    ) -> AsyncGenerator[Sequence[Hashable], None]:
        """A whole listing, with the records of DAGs last, because a node may be listed before its DAGMan."""
        held_back: list[bytes | Unmade] = []
        async with aclosing(listing) as parts:
            async for batch in parts:
                # An ordinary job's record ends with two empty columns: that on DAGs, and that on factories.
                if of_dags := [record for record in batch if not _sample(record).endswith(b"\t\t")]:
                    held_back += of_dags
                    batch = [record for record in batch if _sample(record).endswith(b"\t\t")]
                yield batch
        facts = [(record, *_owner(record)) for record in held_back]
        managers = [job for record, _, is_dagman in facts if is_dagman for job in parse_record(record)]
        places = {dag: self._places[dag] for _, dag, _ in facts if dag in self._places}
        for job in sorted(managers, key=lambda each: cluster_of(each.id)):
            note_place(job, places)
        self._places = places
        # DAGMan's own records come before those of the nodes.
        facts.sort(key=lambda each: (not each[2], each[1]))
        yield [InDag(record, places[dag]) if dag in places else record for record, dag, _ in facts]

    def as_listed(self, jobs: Iterable[Job]) -> list[Job]:
        """Jobs that were found by other means than a whole listing."""
        tasks, others = gathered(jobs, self._places)
        return [*map(still_open, tasks), *others]

    async def look(self, jobs: Sequence[Job]) -> list[Job]:
        wanted, found = {job.id for job in jobs}, []
        clusters = {cluster_of(as_queued(job).id) for job in jobs}
        for roots in batches({str(cluster_of(job.id)) for job in jobs}, _DAGS_IN_A_QUESTION):
            found += self.as_listed(await self._lister.select(all_jobs_of(roots), clusters))
        return [job for job in found if job.id in wanted or job.parent_id in wanted]

    async def outcomes(self, accounting: Accounting, tasks: Sequence[Job]) -> list[Job]:
        """With DAGMan's end come all its nodes, as some may have run between two polls."""
        asked = {as_queued(task).id: task for task in tasks}
        recorded = await outcomes.outcomes(self._transport, accounting, list(map(as_queued, tasks)))
        ended = {asked[job.id].id: _renamed(job, asked[job.id]) for job in recorded}
        if over := [task for task in ended.values() if task.is_manager]:
            ended |= {task.id: task for task in await self.whole(accounting, over, known=ended.values())}
        roots = {task.parent_id for task in over}
        # RETRY may have run it again, unseen.
        if failed := [task for task in ended.values() if task.state is State.FAILED and task.parent_id not in roots]:
            since, ids = min(task.ended_at or 0 for task in failed), {task.id for task in failed}
            later = await self._recorded(accounting, failed, since, self._known_places())
            ended |= {task.id: task for task in later if task.id in ids}
        return list(ended.values())

    async def whole(self, accounting: Accounting, dags: Sequence[Job], known: Iterable[Job] = ()) -> list[Job]:
        """The ended tasks of the DAGs that these rows or tasks stand for. `known` may be lacking in the history."""
        places = self._known_places()
        since = min((int(dag.instance or 0) for dag in dags), default=0)
        tasks = {task.id: task for task in known}
        tasks |= {task.id: task for task in await self._recorded(accounting, dags, since, places)}
        found = await self._judged(list(tasks.values()), places)
        sizes = Counter(task.parent_id for task in found)
        self.sizes = {task.parent_id or "": sizes[task.parent_id] for task in found if task.is_manager}
        return found

    async def among(self, accounting: Accounting, recorded: Sequence[Job], since: float) -> list[Job]:
        """A stretch of the history, with its DAGs' jobs as their tasks. A DAG that ended in it is given whole."""
        places = self._known_places()
        tasks, others = gathered(recorded, places)
        over = [task for task in tasks if task.is_manager and (task.ended_at or since) >= since - 1]
        older = {task.parent_id: task for task in over if (task.submitted_at or 0) < since}
        roots = {task.parent_id for task in over}
        found = await self._judged([task for task in tasks if task.parent_id in roots - older.keys()], places)
        found += await self.whole(accounting, list(older.values())) if older else []
        live = {str(place.root) for place in self._places.values()} - {t.parent_id for t in tasks if t.is_manager}
        found += [task for task in tasks if task.parent_id in live]
        # A node whose DAGMan is not known yet comes later, with that.
        return found + [job for job in others if handle_of(job).dag is None]

    def _known_places(self) -> Places:
        """What the history adds to these is forgotten again."""
        return ChainMap({}, self._places)

    async def _recorded(self, accounting: Accounting, dags: Sequence[Job], since: float, places: Places) -> list[Job]:
        began = {cluster_of(dag.id): int(dag.instance or 0) for dag in dags}
        places.update({root: Place(root, at) for root, at in began.items()})
        jobs: list[Job] = []
        with suppress(NoAccounting):
            for roots in batches(map(str, began), _DAGS_IN_A_QUESTION):
                jobs += await accounting.select(all_jobs_of(roots), since)
        tasks, _ = gathered(jobs, places)
        return [task for task in tasks if task.instance == str(began.get(cluster_of(task.id)))]

    async def _judged(self, tasks: Sequence[Job], places: Places) -> list[Job]:
        """With the verdict of each DAGMan job that has ended. Where all went well, no file need be read."""
        troubled = {task.parent_id for task in tasks if task.state is not State.SUCCEEDED}
        dagmans: dict[int, Job] = {}
        nodes: dict[Place | None, list[Job]] = defaultdict(list)
        for task in tasks:
            handle = handle_of(task)
            nodes[places.get(handle.dag or 0)].append(task)
            if handle.is_dagman and task.parent_id in troubled and cluster_of(handle.job_id or "0") in places:
                dagmans[cluster_of(handle.job_id or "0")] = task
        paths = {cluster: task.stdout for cluster, task in dagmans.items() if task.stdout}
        judged = {task.id: task for task in tasks}
        # A sub-DAG's own verdict first, since its parent's POST script has the last word on it.
        for cluster, verdict in sorted((await dag_verdicts.read(self._transport, paths)).items(), reverse=True):
            own = [judged[task.id] for task in nodes[places[cluster]]]
            judged |= {task.id: task for task in dag_verdicts.applied(verdict, places[cluster], dagmans[cluster], own)}
        return sorted(judged.values(), key=lambda task: not task.is_manager)


def _sample(record: bytes | Unmade) -> bytes:
    return record if isinstance(record, bytes) else record.sample


def _owner(record: bytes | Unmade) -> tuple[int, bool]:
    """The DAGMan job that submitted it, or else its own cluster; and whether it is itself a DAGMan job."""
    line = _sample(record)
    facts = dag_facts(line.rsplit(b"\t", 2)[-2] if line.count(b"\t") > 1 else b"")
    return facts.dag or number(line.partition(b"\t")[0]) or 0, facts.is_dagman


def _renamed(recorded: Job, task: Job) -> Job:
    """HTCondor's record of a task's job, under the task's names."""
    handle = handle_of(task)
    return as_a_node(recorded, handle)._replace(
        id=task.id,
        name=task.name,
        parent_id=task.parent_id,
        task_id=task.task_id,
        instance=task.instance,
        native_state=recorded.native_state if task.is_manager else f"{recorded.native_state}, job {handle.job_id}",
        tag=task.tag,
        command=task.command,
        stdout=task.stdout,
        extra=task.extra,
    )
