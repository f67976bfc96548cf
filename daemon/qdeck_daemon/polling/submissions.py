"""Sending each submit exactly once, and finding those whose reply was lost."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import msgspec

from qdeck_backends.interface import Plan, Submits, SubmitsInParts
from qdeck_daemon.failures import as_qdeck_error
from qdeck_daemon.polling.cluster_link import ClusterLink
from qdeck_daemon.polling.meter import as_one_request
from qdeck_daemon.polling.reconcile import by_job
from qdeck_store.db.writing import jobs
from qdeck_store.db.writing.jobs import Unanswered
from qdeck_store.db.writing.shared_home import SharedHome
from qdeck_store.errors import BadReply, NotConnected, OutcomeUnknown, QdeckError, Refused, StoreError, UsageError
from qdeck_store.ranges import each_task
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec

log = logging.getLogger(__name__)

_PROMPT_SEARCHES = (0.5, 3)
# A frozen controller may take a job long after the command gave up, so both must be passed to call it lost.
_SEARCHES = 5
_SEARCH_TIME = 900


class Submissions:
    def __init__(self, link: ClusterLink) -> None:
        self._link = link
        self._in_flight: set[str] = set()
        self._searches: Counter[str] = Counter()
        self._tried_at: dict[str, float] = {}
        paths = link.reader.paths
        self._home = SharedHome(paths, paths.shared) if paths.shared else None

    async def send(self, backend: Submits, plan: Plan, receipt: str | None, recorded: JobSpec) -> list[Job]:
        """Gives each job or array that it made."""
        sent = Unanswered(plan.tag, time.time(), receipt)
        self._in_flight.add(sent.tag)
        try:
            async with self._link.writer.transaction(durable=True) as db:
                await jobs.begin_submission(db, self._link.name, sent, recorded)
            try:
                await self._note_in_shared_home(sent, recorded)
            except StoreError as error:
                await self._close(sent, "refused", str(error))
                raise
            is_reply = True
            try:
                with as_one_request():
                    made = await backend.send(plan, receipt)
                if not made:
                    raise BadReply("The reply names no job.")
            except (Refused, UsageError, NotConnected) as error:
                await self._close(sent, "refused", str(error))
                raise
            except Exception as error:
                is_reply = False
                made = await self._search_promptly(backend, sent, as_qdeck_error(error, self._link.writer))
            try:
                return await self._adopt(sent, made, is_reply=is_reply)
            except StoreError as error:
                refs = " and ".join(f"{self._link.name}:{job_id}" for job_id in by_job(made))
                raise OutcomeUnknown(f"{refs} was submitted, but isn't recorded yet. {error}") from None
        finally:
            self._in_flight.discard(sent.tag)

    async def look_for_unanswered(self) -> None:
        """One search a poll, taking turns, so that many lost replies don't become a flood."""
        backend = self._link.backend
        async with self._link.writer.transaction() as db:
            unanswered = await jobs.unanswered_submissions(db, self._link.name)
            unanswered = [sent for sent in unanswered if sent.tag not in self._in_flight]
        if not unanswered or not isinstance(backend, Submits):
            return
        self._tried_at = {each.tag: self._tried_at.get(each.tag, 0) for each in unanswered}
        sent = min(unanswered, key=lambda each: self._tried_at[each.tag])
        self._tried_at[sent.tag] = time.monotonic()
        try:
            found = await backend.find(sent.tag, sent.receipt, self._sent_at(sent))
        except QdeckError as error:
            log.warning("%s: looking for the submit tagged %s: %s", self._link.name, sent.tag, error)
            return
        self._searches[sent.tag] += 1
        if found:
            adopted = await self._adopt(sent, found, is_reply=False)
            log.info("%s is the submit tagged %s", " and ".join(job.ref for job in adopted), sent.tag)
        elif self._searches[sent.tag] >= _SEARCHES and time.time() - sent.created_at > _SEARCH_TIME:
            await self._close(sent, "lost", "The cluster has no trace of it.")
            log.warning("%s: the submit tagged %s never arrived", self._link.name, sent.tag)

    def _sent_at(self, sent: Unanswered) -> float:
        """By the cluster's clock."""
        return sent.created_at + self._link.clock.offset

    async def _note_in_shared_home(self, sent: Unanswered, spec: JobSpec) -> None:
        """A login node's own disk may be wiped, and the next login may be to another."""
        if self._home:
            # A uid means nothing in another store.
            spec = replace(spec, part_of=None, is_unlisted=False)
            facts = {"cluster": self._link.name, "created_at": sent.created_at, "receipt": sent.receipt}
            await asyncio.to_thread(
                self._home.note_submit, sent.tag, facts | {"spec": msgspec.to_builtins(spec.without_secrets())}
            )

    async def _search_promptly(self, backend: Submits, sent: Unanswered, cause: QdeckError) -> list[Job]:
        for delay in _PROMPT_SEARCHES:
            await asyncio.sleep(delay)
            try:
                if found := await backend.find(sent.tag, sent.receipt, self._sent_at(sent)):
                    return found
            except OutcomeUnknown as error:
                cause = error
            except QdeckError:
                break
        if isinstance(cause, OutcomeUnknown):
            raise cause
        raise OutcomeUnknown(
            f"No reply came, so the job may or may not exist ({str(cause).rstrip('.')}). "
            f"qdeck keeps looking for its tag, {sent.tag}, and won't send it again."
        )

    async def _adopt(self, sent: Unanswered, made: Sequence[Job], *, is_reply: bool) -> list[Job]:
        user = self._link.profile.user
        async with self._link.writer.transaction() as db:
            spec = await jobs.submitted_spec(db, sent.tag)
            command = spec.command_line if spec else None
            if spec and (spec.pack or spec.part_of):
                # Each of these tasks has rows of a sweep, or an earlier attempt, of its own.
                made = list(each_task(made))
            stamped = [
                job._replace(
                    tag=sent.tag,
                    user=job.user or user,
                    submitted_at=job.submitted_at or self._sent_at(sent),
                    command=command,
                    gpu_type=job.gpu_type or (spec.gpu_type if spec and job.gpus else None),
                )
                for job in made
            ]
            if spec and spec.sweep and not spec.pack and not any(job.task_count for job in made):
                stamped = _with_params(stamped, spec)
            parts = list(by_job(stamped).values())
            adopted = [await self._link.tracker.adopt(db, part, is_reply=is_reply) for part in parts]
            await jobs.settle_submission(db, sent.tag, "accepted", adopted[0].uid)
            for job in adopted[1:]:
                await jobs.copy_submission(db, sent.tag, job)
            if spec and spec.sweep:
                await self._link.tracker.divide_sweep(db, adopted[0], spec)
            if spec and (spec.sweep or spec.part_of or spec.retries):
                async with self._link.tracker.joining(db) as joining:
                    await joining.place(adopted[0].uid, spec, is_new=True)
                adopted = await jobs.by_uid(db, [job.uid for job in adopted])
            backend = self._link.backend
            if isinstance(backend, SubmitsInParts) and spec:
                for job, part in zip(adopted, parts, strict=True):
                    await jobs.update_spec(db, job.uid, replace(spec, part=backend.part_of(spec, part)))
        self._searches.pop(sent.tag, None)
        return adopted

    async def _close(self, sent: Unanswered, status: str, error: str) -> None:
        async with self._link.writer.transaction() as db:
            await jobs.settle_submission(db, sent.tag, status, None, error)
        if self._home:
            await asyncio.to_thread(self._home.withdraw_submit, sent.tag)
        self._searches.pop(sent.tag, None)


def _with_params(made: Sequence[Job], spec: JobSpec) -> list[Job]:
    """Done here, it spares writing each task twice."""
    params = spec.sweep.params() if spec.sweep else {}
    numbers = {str(task): rows[0] for task, rows in spec.rows_by_task().items()}
    return [
        job._replace(task_number=numbers[job.task_id], params=params[numbers[job.task_id]] or None)
        if job.task_id in numbers
        else job
        for job in made
    ]
