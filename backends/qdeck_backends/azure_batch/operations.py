"""What can be done to pools and nodes, declared as data and carried out."""

import asyncio
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager
from typing import Any

from qdeck_backends.azure_batch import autoscale, new_pool, stopping, wire
from qdeck_backends.azure_batch.account import BatchAccount
from qdeck_backends.azure_batch.autoscale import Autoscaler
from qdeck_backends.azure_batch.images import Image
from qdeck_backends.azure_batch.lister import JobLister
from qdeck_backends.azure_batch.new_pool import PoolSecrets
from qdeck_backends.azure_batch.nodes import PoolLister, PoolView
from qdeck_backends.azure_batch.service import Service
from qdeck_backends.azure_batch.settings import KEY
from qdeck_backends.azure_batch.shrinking import Shrink, Work, plan_shrink, spares_tasks
from qdeck_backends.azure_batch.wire import Json
from qdeck_store.errors import NeedsLogin, NotConnected, OutcomeUnknown, QdeckError, Refused, UsageError
from qdeck_store.forms import Field, Kind
from qdeck_store.profile import Operation, TargetKind
from qdeck_store.records import Job, Node
from qdeck_store.states import State
from qdeck_store.text.units import plural

Values = Mapping[str, Any]

_FATES = {"requeue": "requeue", "terminate": "terminate", "finish": "taskcompletion", "keep-data": "retaineddata"}
# What becomes of a running task, for the choices that stop it.
_OUTCOMES = {"requeue": "Stopped tasks go back to waiting, and run again.", "terminate": "Stopped tasks are cancelled."}
_SHELL_AT_RISK = "This may take the node of an open shell."
_RUNNING_TASKS = Field(
    "running_tasks",
    Kind.CHOICE,
    help="Run a leaving node's tasks elsewhere, end them, let them finish, or also wait until their data expires.",
    choices=tuple(_FATES),
    default="requeue",
)
_FORMULA = Field("formula", Kind.LINES, help="An autoscale formula, like $TargetDedicatedNodes = 2;")
_EXAMPLE_FORMULA = "--formula '$TargetDedicatedNodes = 2;'"
_RESIZE = (*new_pool.SCALE_FIELDS, _RUNNING_TASKS)
_MOVABLE = (State.PENDING, State.HELD, State.RUNNING)
_POOL = Field("queue", label="Pool", required=True)
_INTERVAL = Field("interval", Kind.DURATION, help="How often to apply it, from 5m to 168h.", default="5m")


def declared(supported: Sequence[Image]) -> tuple[Operation, ...]:
    return (
        Operation(
            "create",
            TargetKind.POOL,
            "New pool",
            new_pool.fields(supported),
            help="Create a pool. By default, it has nodes only while there is work.",
            example="--max-nodes 8 --idle-timeout 10m",
        ),
        Operation(
            "resize",
            TargetKind.POOL,
            "Resize pool",
            _RESIZE,
            may_stop_work=True,
            help="Resize a pool. A setting that you leave out stays as it is.",
            example="--max-nodes 20",
        ),
        Operation(
            "stop-resize",
            TargetKind.POOL,
            "Stop the resize",
            states=("resizing",),
            help="Stop a resize. The pool keeps the nodes that it has by then.",
        ),
        Operation(
            "autoscale",
            TargetKind.POOL,
            "Set autoscale",
            (_FORMULA, _INTERVAL),
            may_stop_work=True,
            help="Size a pool by a formula of your own.",
            example=_EXAMPLE_FORMULA,
        ),
        Operation(
            "evaluate",
            TargetKind.POOL,
            "Try an autoscale formula",
            (_FORMULA,),
            help="Show what a formula would do. Batch allows this only while autoscale is on.",
            example=_EXAMPLE_FORMULA,
        ),
        Operation(
            "autoscale-off",
            TargetKind.POOL,
            "Turn autoscale off",
            help="Turn autoscale off. The pool keeps its present size.",
        ),
        Operation(
            "delete",
            TargetKind.POOL,
            "Delete pool",
            destructive=True,
            may_stop_work=True,
            help="Delete a pool. Tasks that were running there go back to waiting.",
        ),
        Operation("move", TargetKind.JOB, "Move to another pool", (_POOL,), _MOVABLE, may_stop_work=True),
        Operation(
            "reboot",
            TargetKind.NODE,
            "Reboot node",
            (_RUNNING_TASKS,),
            destructive=True,
            may_stop_work=True,
            help="Reboot a node. It runs the start task again.",
        ),
        Operation(
            "remove",
            TargetKind.NODE,
            "Remove node",
            (_RUNNING_TASKS,),
            destructive=True,
            may_stop_work=True,
            help="Remove a node from its pool.",
        ),
    )


class Operator:
    """Each operation reads the pool back, and reports only what it saw."""

    def __init__(
        self,
        account: BatchAccount,
        service: Service,
        pool_lister: PoolLister,
        job_lister: JobLister,
        autoscaler: Autoscaler,
        nodes_with_shells: Callable[[str], frozenset[str]],
    ) -> None:
        self._account, self._service, self._pool_lister, self._job_lister = account, service, pool_lister, job_lister
        self._autoscaler, self._nodes_with_shells = autoscaler, nodes_with_shells

    async def work_at_risk(self, operation: str, target: Node | str, values: Values) -> str | None:
        pool = await self._pool_lister.pool(self._service, target.pools[0] if isinstance(target, Node) else target)
        if operation == "resize" and not _is_fixed(values):
            return self._shells_at_risk(pool, values)
        outcome = _OUTCOMES.get(values.get("running_tasks", "requeue"))
        work, is_certain = await self._work(pool), True
        if isinstance(target, Node):
            work = work.only([target.name])
        elif operation == "resize":
            work, is_certain, _ = plan_shrink(pool, work, _wanted(pool, values))
        elif operation == "autoscale":
            if spares_tasks(_formula(pool, values)):
                return None
            is_certain = False
            outcome = "To let tasks finish, add $NodeDeallocationOption = taskcompletion; to the formula."
        if outcome is None:
            return _SHELL_AT_RISK if work.shells else None
        if work.is_idle:
            return None
        return f"This {'stops' if is_certain else 'may stop'} {work.describe()}." + (
            f" {outcome}" if work.tasks or not work.shells else ""
        )

    def _shells_at_risk(self, pool: PoolView, values: Values) -> str | None:
        """The formula lets tasks finish, but a shell on a full node has no task of its own."""
        policy = pool.policy or autoscale.new_policy(pool.slots_per_node, pool.has_inter_node, values, 0)
        policy, (dedicated, spot) = autoscale.with_values(policy, values), pool.nodes("current")
        wanted_spot = min(policy.max_spot, dedicated + spot)
        loses_nodes = spot > wanted_spot or dedicated > min(policy.max_nodes, dedicated + spot - wanted_spot)
        return _SHELL_AT_RISK if loses_nodes and self._nodes_with_shells(pool.id) else None

    async def _work(self, pool: PoolView) -> Work:
        return await Work.on(self._service, self._job_lister, pool, self._nodes_with_shells(pool.id))

    def _vacated(self, shrink: Shrink, running_tasks: str) -> AbstractAsyncContextManager[list[Job]]:
        """Staged tasks that are sure to lose their nodes copy their results back first."""
        are_stopped = shrink.is_certain and running_tasks in _OUTCOMES
        return stopping.paused(self._account, self._service, shrink.work.tasks if are_stopped else [])

    async def create(self, name: str, values: Values, supported: list[Image]) -> str:
        settings, key = self._account.settings, None
        if values.get("share") and settings.share_url:
            key = await self._account.storage_secret()
            # With a stale key the pool would be made, and every node of it unusable.
            await (await self._account.share()).probe()
        password = await self._account.registry_password() if "container" in values else None
        keys, now = PoolSecrets(key, password), self._service.now()
        body = await asyncio.to_thread(new_pool.request, name, values, supported, settings, keys, now)
        try:
            await self._service.request("POST", "/pools", body)
        except (Refused, NeedsLogin) as error:
            if (
                settings.auth == KEY
                and "virtualMachineImageId" in body["virtualMachineConfiguration"]["imageReference"]
            ):
                raise Refused(f"{error} An image of your own gallery takes Entra ID: set auth in the config.") from None
            raise
        with _reading_back():
            pool = await self._pool_lister.find_pool(self._service, name)
        if pool is None:
            raise OutcomeUnknown(f"Azure Batch accepted pool {name}, but doesn't list it yet.")
        return _outlook(f"Created pool {pool.id}", pool)

    async def on_pool(self, operation: str, name: str, values: Values) -> str:
        act = {
            "resize": self._resize,
            "stop-resize": self._stop_resize,
            "autoscale": self._autoscale,
            "evaluate": self._evaluate,
            "autoscale-off": self._autoscale_off,
            "delete": self._delete,
        }[operation]
        return await act(await self._pool_lister.pool(self._service, name), values)

    async def on_node(self, operation: str, node: Node, values: Values) -> str:
        pool, fate = await self._pool_lister.pool(self._service, node.pools[0]), _FATES[values["running_tasks"]]
        shrink = Shrink((await self._work(pool)).only([node.name]), is_certain=True)
        if operation == "remove":
            _require_fixed(pool)
            async with self._vacated(shrink, values["running_tasks"]) as unsaved:
                await self._post(pool, "removenodes", {"nodeList": [node.name], "nodeDeallocationOption": fate})
            pool = await self._read_back(pool)
            return _outlook(f"Removing node {node.name} from pool {pool.id}", pool) + _losses(unsaved)
        path = wire.path("pools", pool.id, "nodes", node.name)
        async with self._vacated(shrink, values["running_tasks"]) as unsaved:
            await self._service.request("POST", f"{path}/reboot", {"nodeRebootOption": fate})
        with _reading_back():
            state = (await self._service.get(path, select="state")).get("state")
        return f"Azure Batch accepted the reboot of node {node.name}, which is now {state}." + _losses(unsaved)

    async def _post(self, pool: PoolView, action: str, body: Json | None) -> None:
        await self._service.request("POST", wire.path("pools", pool.id, action), body)

    async def _change(self, pool: PoolView, action: str, body: Json | None = None) -> PoolView:
        await self._post(pool, action, body)
        return await self._read_back(pool)

    async def _read_back(self, pool: PoolView) -> PoolView:
        with _reading_back():
            return await self._pool_lister.pool(self._service, pool.id)

    async def _resize(self, pool: PoolView, values: Values) -> str:
        if not _is_fixed(values):
            return await self._set_limits(pool, values)
        wanted = _wanted(pool, values)
        shrink = plan_shrink(pool, await self._work(pool), wanted)
        body: Json = {"nodeDeallocationOption": _FATES[values["running_tasks"]]}
        if shrink.by_name:
            body["nodeList"] = [node["id"] for node in shrink.work.nodes]
        else:
            # Both counts are always sent, so that the one left out can't be taken for zero.
            body |= {"targetDedicatedNodes": wanted[0], "targetLowPriorityNodes": wanted[1]}
        async with self._vacated(shrink, values["running_tasks"]) as unsaved:
            await self._resize_by_hand(pool, "removenodes" if shrink.by_name else "resize", body)
        pool = await self._read_back(pool)
        if pool.nodes("target") != wanted:
            raise OutcomeUnknown(f"Azure Batch accepted the resize, but pool {pool.id} shows another target.")
        return _outlook(f"Resizing pool {pool.id}", pool) + _losses(unsaved)

    async def _resize_by_hand(self, pool: PoolView, action: str, body: Json) -> None:
        """An automatic pool becomes a fixed one, unless the resize fails."""
        if not (policy := pool.policy):
            await self._post(pool, action, body)
            return
        await self._post(pool, "disableautoscale", None)
        try:
            await self._post(pool, action, body)
        except (Refused, NotConnected) as error:
            try:
                await self._autoscaler.set_limits(pool, policy._asdict())
            except QdeckError:
                raise OutcomeUnknown(
                    f"Pool {pool.id} wasn't resized, and no longer shrinks by itself. {error}"
                ) from None
            raise

    async def _set_limits(self, pool: PoolView, values: Values) -> str:
        _require_own_sizing(pool)
        await self._autoscaler.set_limits(pool, values)
        pool = await self._read_back(pool)
        if not pool.policy or pool.policy != autoscale.with_values(pool.policy, values):
            raise OutcomeUnknown(f"Azure Batch accepted the limits, but pool {pool.id} doesn't show them yet.")
        return _outlook(f"Changed pool {pool.id}", pool)

    async def _stop_resize(self, pool: PoolView, values: Values) -> str:
        if pool.state != "resizing":
            raise Refused(f"Pool {pool.id} is {pool.state}, so there is no resize to stop.")
        pool = await self._change(pool, "stopresize")
        return f"Pool {pool.id} is {pool.state}, with {_counts(pool, 'current')}."

    async def _autoscale(self, pool: PoolView, values: Values) -> str:
        if not 300 <= values["interval"] <= 168 * 3600:
            raise UsageError("interval: Azure Batch allows from 5m to 168h.")
        _require_steady(pool)
        interval = wire.format_duration(values["interval"])
        body = {"autoScaleFormula": _formula(pool, values), "autoScaleEvaluationInterval": interval}
        pool = await self._change(pool, "enableautoscale", body)
        if not pool.is_autoscaled:
            raise OutcomeUnknown(f"Azure Batch accepted the formula, but pool {pool.id} doesn't show it yet.")
        return _outlook(f"Autoscale is on for pool {pool.id}", pool)

    async def _evaluate(self, pool: PoolView, values: Values) -> str:
        if not pool.is_autoscaled:
            raise Refused(f"Azure Batch tries formulas only where autoscale is on, and on pool {pool.id} it is off.")
        path, body = wire.path("pools", pool.id, "evaluateautoscale"), {"autoScaleFormula": _formula(pool, values)}
        run = (await self._service.request("POST", path, body, repeatable=True)).json()
        if "error" in run:
            raise Refused(f"The formula failed: {wire.describe(run['error'])}.")
        return f"The formula gives {run.get('results', '').replace(';', '; ')}. Nothing was changed."

    async def _autoscale_off(self, pool: PoolView, values: Values) -> str:
        pool = await self._change(pool, "disableautoscale")
        if pool.is_autoscaled:
            raise OutcomeUnknown(f"Azure Batch accepted the request, but pool {pool.id} still has autoscale on.")
        return _outlook(f"Autoscale is off for pool {pool.id}", pool)

    async def _delete(self, pool: PoolView, values: Values) -> str:
        async with self._vacated(Shrink(await self._work(pool), is_certain=True), "requeue") as unsaved:
            await self._service.request("DELETE", wire.path("pools", pool.id))
        with _reading_back():
            after = await self._pool_lister.find_pool(self._service, pool.id)
        if after is None:
            return f"Deleted pool {pool.id}." + _losses(unsaved)
        if after.state != "deleting":
            raise OutcomeUnknown(f"Azure Batch accepted the request, but pool {pool.id} is still {after.state}.")
        return f"Deleting pool {pool.id}; tasks that ran on it go back to waiting." + _losses(unsaved)


@contextmanager
def _reading_back() -> Iterator[None]:
    """A failure here must not pass for that of the change."""
    try:
        yield
    except QdeckError as error:
        raise OutcomeUnknown(f"Azure Batch accepted the request, but its effect can't be read back. {error}") from None


def _is_fixed(values: Values) -> bool:
    if not any(field.name in values for field in new_pool.SCALE_FIELDS):
        raise UsageError("Say what size the pool should have, with max_nodes or, for a fixed size, with nodes.")
    return new_pool.is_fixed(values)


def _wanted(pool: PoolView, values: Values) -> tuple[int, int]:
    """The numbers of dedicated and Spot nodes that a resize asks for."""
    _require_own_sizing(pool)
    return values.get("nodes", pool.nodes("target")[0]), values.get("spot", pool.nodes("target")[1])


def _losses(unsaved: list[Job]) -> str:
    return f" {plural(len(unsaved), 'task')} did not copy results back from scratch first." if unsaved else ""


def _counts(pool: PoolView, which: str) -> str:
    return "{} dedicated and {} Spot nodes".format(*pool.nodes(which))


def _outlook(done: str, pool: PoolView) -> str:
    if policy := pool.policy:
        said = [f"{done}; it {policy.describe()}."]
    else:
        said = [f"{done}; its target is {_counts(pool, 'target')}."]
        if any(pool.nodes("target")) and not pool.is_autoscaled:
            said.append("A fixed pool is billed until it is deleted or resized to 0, busy or not.")
    return " ".join([*said, *pool.allocation_problems()])


def _formula(pool: PoolView, values: Values) -> str:
    if not (formula := values.get("formula") or pool.json.get("autoScaleFormula")):
        raise UsageError(f"formula is missing, and pool {pool.id} has none yet.")
    return str(formula)


def _require_steady(pool: PoolView) -> None:
    if pool.state == "resizing":
        raise Refused(f"Pool {pool.id} is already resizing to {_counts(pool, 'target')}; wait, or use stop-resize.")
    if pool.state != "steady":
        raise Refused(f"Pool {pool.id} is {pool.state}, and can't be changed now.")


def _require_own_sizing(pool: PoolView) -> None:
    """A formula that qdeck didn't write is never replaced by a resize."""
    if pool.is_autoscaled and not pool.policy:
        raise Refused(f"Autoscale sets the size of pool {pool.id}; change its formula, or use autoscale-off.")
    _require_steady(pool)


def _require_fixed(pool: PoolView) -> None:
    if pool.policy:
        raise Refused(f"Pool {pool.id} chooses its own nodes; lower its max_nodes, or reboot the node.")
    _require_own_sizing(pool)
