"""The store's read side. It works with the daemon down, and never writes."""

import heapq
import json
import re
import sqlite3
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import lru_cache
from typing import TYPE_CHECKING, Any

from qdeck_store.config.paths import Paths, check_owner
from qdeck_store.db import rows, schema
from qdeck_store.errors import StoreError, UsageError, suggestion
from qdeck_store.profile import Profile
from qdeck_store.records import Cluster, Job, LoadSample, Node, Pool, Scratch, StateChange
from qdeck_store.states import LIVE, Cause, Health, State
from qdeck_store.text.safe import storable
from qdeck_store.text.typed_json import from_json

if TYPE_CHECKING:
    from qdeck_store.spec import JobSpec

DAEMON_DOWN = "The daemon is not running."
OVERDUE = "A poll is overdue."
# No fault: nodes are listed often only while someone looks at them.
NODES_OLD = "Nodes have not been listed lately."
CONNECTING = "The daemon is connecting."

_TASKS = rows.tasks_of("?1")
# A request is made for each of these: a task, or the pack that runs it.
_REQUESTS = f"uid IN (SELECT coalesce(pack_uid, uid) FROM jobs WHERE {_TASKS})"
IS_OWN = (
    "EXISTS (SELECT 1 FROM clusters WHERE clusters.name = cluster AND configured"
    " AND (tag NOT NULL OR coalesce(user = json_extract(profile, '$.user'), 1)))"
)


# What any query raises if the file can't be read.
DatabaseError = sqlite3.Error


def is_corruption(error: DatabaseError) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_CORRUPT


class NoStore(StoreError):
    """The store is missing or of an older format, which starting the daemon mends."""


class Reader:
    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        if not paths.store.exists():
            raise NoStore("There is no store yet.")
        check_owner(paths.store.parent)
        try:
            self.db = sqlite3.connect(f"{paths.store.as_uri()}?mode=ro", uri=True, check_same_thread=False)
            version = schema.stored_version(self.db)
        except sqlite3.Error as error:
            raise NoStore(f"Can't read {paths.store}: {error}.") from None
        if version < schema.VERSION:
            self.db.close()
            raise NoStore("The store needs an upgrade; run `qdeck daemon stop` and try again.")
        self.db.create_function("natural_key", 1, lru_cache(maxsize=16384)(natural_key), deterministic=True)

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def snapshot(self) -> Iterator[None]:
        """All queries in the block see the store as it was at one moment. A failure is raised as a StoreError."""
        try:
            with self.db:
                self.db.execute("BEGIN")
                yield
        except sqlite3.Error as error:
            raise StoreError(f"Can't read the store: {error}.") from None

    def interrupt(self) -> None:
        """Stop the query that another thread is running."""
        self.db.interrupt()

    def meta(self, key: str) -> str | None:
        """A note from the daemon, such as `config_error`."""
        found = self.db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchall()
        return found[0][0] if found else None

    # Clusters

    def clusters(self) -> list[Cluster]:
        """The configured clusters, none of them `ok` unless its data really is fresh."""
        running = self.paths.daemon_is_running()
        found = self.db.execute(
            f"SELECT fresh_until, capacity_fresh_until, {', '.join(Cluster._fields)} FROM clusters"
            " WHERE configured ORDER BY position"
        ).fetchall()
        return [_with_current_health(Cluster._make(row[2:]), row[0], row[1], daemon_runs=running) for row in found]

    def knows_cluster(self, name: str) -> bool:
        """Whether the store has a cluster of this name, even a removed one."""
        return bool(self.db.execute("SELECT 1 FROM clusters WHERE name = ?", (storable(name),)).fetchall())

    def now(self, cluster: str) -> float:
        """The time by a cluster's clock, which is the one to compare its jobs' times with."""
        found = self.db.execute("SELECT clock_offset FROM clusters WHERE name = ?", (cluster,)).fetchall()
        return time.time() + float(found[0][0] if found else 0)

    def cluster(self, name: str | None) -> Cluster:
        """The cluster of that name, or the default one."""
        clusters = {cluster.name: cluster for cluster in self.clusters()}
        if name is None:
            for cluster in clusters.values():
                if cluster.is_default:
                    return cluster
            if not clusters:
                raise UsageError("No cluster is configured; add one with `qdeck clusters add`.")
            raise UsageError(
                f"Name a cluster with -c: {', '.join(clusters)}. You can also set default_cluster in the config."
            )
        if name not in clusters:
            raise self.no_such_cluster(name, clusters)
        return clusters[name]

    def no_such_cluster(self, name: str, known: Collection[str]) -> UsageError:
        if self.db.execute("SELECT 1 FROM clusters WHERE name = ? AND NOT configured", (storable(name),)).fetchall():
            return UsageError(f"No cluster is named {name!r} in the config; add it again to reach its jobs.")
        return UsageError(f"No cluster is named {name!r}{suggestion(name, known)}")

    # Jobs

    def select_jobs(self, clause: str, parameters: Sequence[Any] = ()) -> Iterator[Job]:
        with closing(self.db.execute(f"SELECT {rows.JOB_COLUMNS} FROM jobs WHERE {clause}", parameters)) as cursor:
            yield from map(rows.job_from_row, cursor)

    def _first_job(self, clause: str, *parameters: Any) -> Job | None:
        found = list(self.select_jobs(f"{clause} LIMIT 1", parameters))
        return found[0] if found else None

    def jobs(
        self, cluster: str | None = None, states: Collection[State] = LIVE, *, unfold: bool = False
    ) -> Iterator[Job]:
        """Jobs in these states and arrays with such a task, oldest first. `unfold` gives those tasks instead."""
        wanted = f"state IN {rows.sql_states(states)}"
        top = (rows.ON_BOARD if LIVE.issuperset(states) else "parent_uid IS NULL") + " AND (?1 IS NULL OR cluster = ?1)"
        if not unfold:
            in_tasks = f"SELECT 1 FROM jobs AS task WHERE task.parent_uid = jobs.uid AND {wanted}"
            clause = f"{top} AND ({wanted} OR (tasks NOT NULL AND EXISTS ({in_tasks}))) ORDER BY +uid"
            return self.select_jobs(clause, (cluster,))
        plain = f"SELECT uid FROM jobs WHERE {top} AND {wanted} AND tasks IS NULL"
        arrays = f"SELECT uid FROM jobs WHERE {top} AND tasks NOT NULL"
        tasks = f"SELECT uid FROM jobs WHERE parent_uid IN ({arrays}) AND {wanted}"
        order = f"coalesce(parent_uid, uid), {rows.TASK_NUMBER}, uid"
        found = self.select_jobs(f"uid IN ({plain} UNION ALL {tasks}) ORDER BY {order}", (cluster,))
        retried = self.tasks_of_retries(f"part_uid IN ({arrays}) AND {wanted}", (cluster,))
        return heapq.merge(found, retried, key=lambda job: job.parent_uid or job.uid) if retried else found

    def tasks_of_retries(self, clause: str, parameters: Sequence[Any]) -> list[Job]:
        """A retry's row lists its tasks as its own, though the first array shows them too."""
        own = f"part_uid NOT NULL AND head_uid IS NOT part_uid AND {rows.IN_SCHEDULER} AND {clause}"
        query = f"SELECT {rows.JOB_COLUMNS} FROM jobs AS task WHERE {own} ORDER BY part_uid, {rows.TASK_NUMBER}"
        found = map(rows.job_from_row, self.db.execute(query, parameters).fetchall())
        return [task._replace(parent_uid=task.part_uid, head_id=None) for task in found]

    def job(self, uid: int) -> Job | None:
        return self._first_job("uid = ?", uid)

    def jobs_by_uid(self, uids: Collection[int]) -> list[Job]:
        """Those that are still stored."""
        return list(self.select_jobs(f"uid {rows.IN_LIST}", (json.dumps(list(uids)),)))

    def jobs_with_id(self, job_id: str, cluster: str | None = None) -> list[Job]:
        """Every job that has had this id, oldest first."""
        return list(self.select_jobs("id = ?1 AND (?2 IS NULL OR cluster = ?2) ORDER BY uid", (job_id, cluster)))

    def id_was_reused(self, job: Job) -> bool:
        return any(other.uid > job.uid and not other.is_stand_in for other in self.jobs_with_id(job.id, job.cluster))

    def latest_attempt(self, job: Job) -> Job:
        while job.replaced_by and (later := self.job(job.replaced_by)):
            job = later
        return job

    def parts(self, job: Job) -> list[Job]:
        """The further arrays that the scheduler has, or had, for this one: those of a split sweep, and retries."""
        return list(self.select_jobs("head_uid = ? AND tasks NOT NULL ORDER BY uid", (job.uid,)))

    def newest_jobs(self, cluster: str, limit: int) -> list[Job]:
        """The jobs and tasks that were stored last, newest first."""
        return list(self.select_jobs("+cluster = ? ORDER BY uid DESC LIMIT ?", (cluster, limit)))

    def refs_starting_with(self, prefix: str, limit: int) -> list[str]:
        """Of the jobs on the board, newest first."""
        clause = f"{rows.ON_BOARD} AND instr(cluster || ':' || id, ?) = 1 ORDER BY uid DESC LIMIT ?"
        return [job.ref for job in self.select_jobs(clause, (storable(prefix), limit))]

    def count_on_board(self, states: Collection[State]) -> dict[tuple[str, State], int]:
        """By cluster and state. An array counts as one job."""
        found = self.db.execute(
            f"SELECT state, cluster, count(*) FROM jobs WHERE {rows.ON_BOARD} AND state IN {rows.sql_states(states)}"
            " GROUP BY state, cluster"
        ).fetchall()
        return {(cluster, State(state)): count for state, cluster, count in found}

    def find(self, ref: str) -> Job | None:
        """The newest job for `CLUSTER:ID`, or for a bare id that only one cluster has; its latest attempt."""
        ref = storable(ref).strip()
        job = self._find(ref)
        if job is not None:
            return self.latest_attempt(job)
        for suffix in {cluster.profile.lone_job_suffix for cluster in self.clusters()}:
            whole = self._find(ref.removesuffix(suffix)) if suffix and ref.endswith(suffix) else None
            if whole and whole.tasks is None and self.cluster(whole.cluster).profile.lone_job_suffix == suffix:
                return self.latest_attempt(whole)
        return None

    def _find(self, ref: str) -> Job | None:
        cluster, colon, job_id = ref.partition(":")
        if colon:
            job = self._first_job("id = ? AND cluster = ? ORDER BY uid DESC", job_id, cluster)
            if job is None:
                self.cluster(cluster)
            return job
        newest = {job.cluster: job for job in self.jobs_with_id(ref)}
        if len(newest) > 1:
            raise UsageError(f"{ref!r} is ambiguous; say {' or '.join(job.ref for job in newest.values())}.")
        return next(iter(newest.values()), None)

    def newest_own_job(self, cluster: str | None) -> Job | None:
        """By the time of its submit. Only if the board has none is the history searched."""
        order = f"ORDER BY submitted_at - {rows.CLOCK_OFFSET} DESC, uid DESC"
        for scope in (rows.ON_BOARD, f"{rows.ARCHIVED} AND parent_uid IS NULL"):
            if job := self._first_job(f"{scope} AND {IS_OWN} AND (?1 IS NULL OR cluster = ?1) {order}", cluster):
                return job
        return None

    def own_live_jobs_named(self, name: str, cluster: str | None) -> list[Job]:
        live = f"{rows.ON_BOARD} AND state IN {rows.sql_states(LIVE)} AND name = ?2 AND {IS_OWN}"
        return list(
            self.select_jobs(f"{live} AND (?1 IS NULL OR cluster = ?1) ORDER BY uid", (cluster, storable(name)))
        )

    def state_changes(self, uid: int) -> list[StateChange]:
        query = "SELECT at, old_state, new_state, reason FROM state_changes WHERE job_uid = ? ORDER BY seq"
        return [
            StateChange(uid, at, State(old) if old else None, State(new), reason)
            for at, old, new, reason in self.db.execute(query, (uid,)).fetchall()
        ]

    # An array's tasks

    def tasks(self, parent_uid: int) -> list[Job]:
        return list(self.select_jobs(f"{_TASKS} ORDER BY {rows.TASK_NUMBER}, uid", (parent_uid,)))

    def tasks_or_itself(self, job: Job) -> list[Job]:
        """An array's tasks, or else just the job."""
        return self.tasks(job.uid) if job.tasks else [job]

    def failed_tasks(self, parent_uid: int) -> Iterator[Job]:
        return self.select_jobs(f"{_TASKS} AND state = 'failed'", (parent_uid,))

    def rejected_tasks(self, parent_uid: int) -> list[Job]:
        """Those that the scheduler refused, though it took the array."""
        clause = f"{_TASKS} AND state = 'failed' AND started_at IS NULL AND cause = ?2"
        return list(self.select_jobs(clause, (parent_uid, Cause.NOT_STARTED)))

    def any_task(self, parent_uid: int, states: Collection[State]) -> Job | None:
        """One task that is in one of these states."""
        return self._first_job(f"{_TASKS} AND state IN {rows.sql_states(states)}", parent_uid)

    def representative_task(self, parent_uid: int) -> Job | None:
        """The first task that failed, or else that runs, or else that has started, or else the first of all."""
        order = f"state != 'failed', state != 'running', started_at IS NULL, {rows.TASK_NUMBER}"
        return self._first_job(f"{_TASKS} ORDER BY {order}", parent_uid)

    def adjacent_task(self, task: Job, *, forward: bool) -> Job | None:
        """The next task of the same array, or the one before."""
        sign, direction = (">", "ASC") if forward else ("<", "DESC")
        number = rows.TASK_NUMBER
        beyond = f"({number}, uid) {sign} (SELECT {number}, uid FROM jobs WHERE uid = ?)"
        clause = f"parent_uid = ? AND {beyond} ORDER BY {number} {direction}, uid {direction}"
        return self._first_job(clause, task.parent_uid, task.uid)

    def most_demanding_task(self, parent_uid: int) -> Job | None:
        """One that reached a limit, or else the one that needed most memory in any run."""
        hit_a_limit = f"coalesce(cause IN ('{Cause.OUT_OF_MEMORY}', '{Cause.TIME_LIMIT}'), 0)"
        earlier_peak = "SELECT max(json_extract(value, '$.peak_memory')) FROM json_each(earlier_runs)"
        peak = f"max(coalesce(peak_memory, 0), coalesce(({earlier_peak}), 0))"
        order = f"{hit_a_limit} DESC, {peak} DESC, coalesce(restarts, 0) DESC, started_at"
        return self._first_job(f"{_REQUESTS} AND started_at NOT NULL ORDER BY {order}", parent_uid)

    def longest_task_time(self, parent_uid: int, now: float) -> float:
        """The run time of the slowest task so far, over all its runs."""
        one_run = "json_extract(value, '$.ended_at') - json_extract(value, '$.started_at')"
        earlier = f"SELECT total({one_run}) FROM json_each(earlier_runs)"
        query = f"SELECT max(coalesce(ended_at, left_at, ?2) - started_at + ({earlier})) FROM jobs WHERE {_REQUESTS}"
        ((longest,),) = self.db.execute(query, (parent_uid, now)).fetchall()
        return float(longest or 0)

    # Submits

    def was_submitted_here(self, job: Job) -> bool:
        """Whether the store has its spec."""
        query = "SELECT 1 FROM submissions WHERE job_uid IN (?, ?)"
        return bool(self.db.execute(query, (job.parent_uid or job.uid, job.part_uid)).fetchall())

    def spec(self, job: Job) -> "JobSpec | None":
        """What was submitted, if qdeck submitted it."""
        from qdeck_store.spec import JobSpec

        # The row of a retry may leave the history before the array that shows its tasks.
        query = "SELECT spec FROM submissions WHERE job_uid IN (?, ?) ORDER BY job_uid DESC LIMIT 1"
        found = self.db.execute(query, (job.parent_uid or job.uid, job.part_uid)).fetchall()
        return from_json(found[0][0], JobSpec) if found else None

    def restarts_of(self, uid: int) -> list[Job]:
        """The jobs that were submitted to run this one, or some of its tasks, again."""
        restarts = "SELECT job_uid FROM submissions WHERE job_uid > ?1 AND json_extract(spec, '$.restart_of') = ?1"
        return list(self.select_jobs(f"uid IN ({restarts}) AND parent_uid IS NULL ORDER BY uid", (uid,)))

    def unanswered_submits(self, sent_from: float, sent_before: float) -> list[tuple[str, float, str | None, bool]]:
        """Of each submit with no job to show for it: its cluster, time and name, and whether the search is over."""
        query = (
            "SELECT cluster, created_at, json_extract(spec, '$.name'), status = 'lost' FROM submissions"
            " WHERE job_uid IS NULL AND status != 'refused' AND created_at BETWEEN ? AND ? ORDER BY created_at"
        )
        return self.db.execute(query, (sent_from, sent_before)).fetchall()

    # Nodes, pools and scratch

    def nodes(self, cluster: str | None = None) -> list[Node]:
        nodes = map(rows.node_from_row, self._of_cluster("nodes", rows.NODE_COLUMNS, cluster))
        return sorted(nodes, key=lambda node: (node.cluster, natural_key(node.name)))

    def pools(self, cluster: str | None = None) -> list[Pool]:
        pools = map(rows.pool_from_row, self._of_cluster("pools", rows.POOL_COLUMNS, cluster))
        return sorted(pools, key=lambda pool: (pool.cluster, natural_key(pool.name)))

    def scratch(self, cluster: str | None = None) -> list[Scratch]:
        disks = map(rows.scratch_from_row, self._of_cluster("scratch", rows.SCRATCH_COLUMNS, cluster))
        return sorted(disks, key=lambda disk: (disk.cluster, disk.path, natural_key(disk.node or "")))

    def load_samples(self, cluster: str, since: float) -> list[LoadSample]:
        """One for each five minutes in which the cluster answered, oldest first."""
        query = f"SELECT {', '.join(LoadSample._fields)} FROM load_samples WHERE cluster = ? AND at >= ? ORDER BY at"
        return list(map(LoadSample._make, self.db.execute(query, (cluster, since)).fetchall()))

    def free_space_samples(self, disk: Scratch, after: float) -> dict[float, int]:
        """A disk's free bytes by the time of measuring, oldest first."""
        query = (
            "SELECT at, bytes_free FROM scratch_samples"
            " WHERE cluster = ? AND node = ? AND path = ? AND at > ? AND bytes_free NOT NULL ORDER BY at"
        )
        return dict(self.db.execute(query, (disk.cluster, disk.node or "", disk.path, after)).fetchall())

    def _of_cluster(self, table: str, columns: str, cluster: str | None) -> list[Any]:
        query = f"SELECT {columns} FROM {table} WHERE ? IS NULL OR cluster = ?"
        return self.db.execute(query, (cluster, cluster)).fetchall()


def _with_current_health(
    stored: Cluster, fresh_until: float, capacity_fresh_until: float | None, *, daemon_runs: bool
) -> Cluster:
    """A dead or frozen daemon can't record that its data has become old."""
    now = time.time()
    health, error = Health(stored.health), stored.error
    if health in (Health.OK, Health.CONNECTING) and not daemon_runs:
        health, error = Health.STALE, DAEMON_DOWN
    elif health is Health.OK and now > fresh_until:
        health, error = Health.STALE, OVERDUE
    capacity_error = stored.capacity_error
    if not daemon_runs:
        capacity_error = error or DAEMON_DOWN
    elif health is Health.CONNECTING:
        capacity_error = CONNECTING
    elif capacity_error is None and capacity_fresh_until and now > capacity_fresh_until:
        capacity_error = NODES_OLD if health is Health.OK else error or OVERDUE
    scratch_error = stored.scratch_error
    if health is Health.OK:
        error = stored.accounting_error or stored.capacity_error or scratch_error
    elif capacity_error:
        # Nothing answers, so scratch isn't asked.
        scratch_error = error or capacity_error
    return stored._replace(
        health=health,
        error=error,
        read_only=bool(stored.read_only),
        is_default=bool(stored.is_default),
        poll_rate=stored.poll_rate if daemon_runs else 0.0,
        request_rate=stored.request_rate if daemon_runs else 0.0,
        profile=_parse_profile(str(stored.profile)),
        capacity_error=capacity_error,
        scratch_error=scratch_error,
    )


@lru_cache(maxsize=128)
def _parse_profile(text: str) -> Profile:
    return from_json(text, Profile)


def natural_key(name: str) -> str:
    """Sorts n2 before n10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(12), name)
