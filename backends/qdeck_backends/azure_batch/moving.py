"""Moving a job to another pool. Its tasks stay as they are, so that pool must be able to run them as they are."""

from qdeck_backends.azure_batch import actions, plan
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.jobs import ABSENT, JobHeader
from qdeck_backends.azure_batch.lister import JobLister
from qdeck_backends.azure_batch.nodes import PoolLister, PoolView
from qdeck_backends.azure_batch.service import Service, understood
from qdeck_backends.azure_batch.wire import Json
from qdeck_store.errors import OutcomeUnknown, QdeckError, Refused
from qdeck_store.records import Job
from qdeck_store.states import State
from qdeck_store.text.units import plural

_NEEDS = "requiredSlots,multiInstanceSettings,containerSettings,userIdentity"


class Mover:
    def __init__(self, account: BatchAccount, service: Service, job_lister: JobLister, pool_lister: PoolLister) -> None:
        self._account, self._service, self._job_lister, self._pool_lister = account, service, job_lister, pool_lister

    async def work_at_risk(self, job: Job) -> str | None:
        running = [task for task in await self._tasks(job) if task.state is State.RUNNING]
        return f"This stops {plural(len(running), 'running task')}, to run again there." if running else None

    async def move(self, job: Job, pool_name: str) -> str:
        actions.require_whole(job, "move")
        service, pool = self._service, await self._pool_lister.pool(self._service, pool_name)
        header = await self._job_lister.header(service, job.id)
        if header is None or header.state not in ("active", "disabled"):
            raise Refused(f"{job.id} is {header.state if header else 'deleted'}, so it can't be moved now.")
        if (header.pool or "").lower() == pool.id.lower():
            return f"{job.id} is on pool {pool.id} already."
        tasks = [task for task in await self._tasks(job) if not task.state.is_final]
        await self._check(header, [task for task in tasks if task.native_state != ABSENT], pool)

        async def change_pool() -> None:
            await service.request("PATCH", actions.address(job), {"poolInfo": {"poolId": pool.id}}, repeatable=True)

        if header.state == "disabled":
            await change_pool()
        else:
            running = [task for task in tasks if task.state is State.RUNNING]
            await actions.interrupt(self._account, service, job, running, "moved", change_pool)
        try:
            after = await self._job_lister.header(service, job.id)
        except QdeckError as error:
            raise OutcomeUnknown(f"Azure Batch accepted the move, but it can't be read back. {error}") from None
        if after is None or (after.pool or "").lower() != pool.id.lower():
            raise OutcomeUnknown(f"Azure Batch accepted the move, but doesn't show {job.id} on pool {pool.id}.")
        return f"Moved {job.id} to pool {pool.id}."

    async def _tasks(self, job: Job) -> list[Job]:
        return await self._job_lister.tasks_of(self._service, job.id)

    async def _check(self, header: JobHeader, tasks: list[Job], pool: PoolView) -> None:
        old_pool = await self._pool_lister.find_pool(self._service, header.pool or "")
        # qdeck's tasks are all alike. Of another tool's, the largest stands for them.
        largest = max(tasks, key=lambda task: task.slots or 1, default=None)
        needs = await self._service.get(actions.address(largest), select=_NEEDS) if largest else {}
        with understood():
            problem = _difference(header, old_pool, pool) or _shortage(header, needs, pool)
        if problem:
            raise Refused(f"{header.id} can't move: {problem}. Kill it, and submit it to that pool instead.")


def _difference(header: JobHeader, old_pool: PoolView | None, pool: PoolView) -> str | None:
    notes = header.notes
    was_windows = notes.on_windows if notes.tag else (old_pool or pool).is_windows
    if pool.is_windows != was_windows:
        return f"pool {pool.id} runs {'Windows' if pool.is_windows else 'Linux'}"
    mount = notes.mount or (old_pool.share_mount if old_pool and (notes.folder or not notes.tag) else None)
    if (mount or notes.folder) and pool.share_mount != (mount or pool.share_mount or ""):
        return f"pool {pool.id} doesn't mount the file share where the job expects it"
    if notes.gpus and pool.gpus != notes.node_gpus:
        return f"the job was written for nodes with {plural(notes.node_gpus or 0, 'GPU')}"
    return None


def _shortage(header: JobHeader, task: Json, pool: PoolView) -> str | None:
    if not task:
        return None
    slots, instances = task.get("requiredSlots", 1), task.get("multiInstanceSettings", {}).get("numberOfInstances")
    if ("containerSettings" in task) != pool.has_containers:
        return f"pool {pool.id} runs {'only' if pool.has_containers else 'no'} containers"
    if (user := task.get("userIdentity", {}).get("username")) and not pool.has_user(user):
        return f"pool {pool.id} has no user {user}"
    if problem := pool.obstacle(slots, instances):
        return problem
    if header.notes.tag and not plan.fits(header.notes, slots, instances, pool):
        return f"the slots that its tasks reserve are too small on pool {pool.id}"
    return None
