"""A real store filled by hand, and a client that records what the dashboard asks of the daemon."""

import fcntl
import queue
import sqlite3
import time
from contextlib import closing
from types import SimpleNamespace

from qdeck_daemon.rpc import messages
from qdeck_daemon.rpc.wire import Notice
from qdeck_store.answers import ActionResult, Explanation, LogChunk, Usage
from qdeck_store.config.paths import Paths, make_private
from qdeck_store.db import rows, schema
from qdeck_store.db.reader import Reader
from qdeck_store.insight import placement
from qdeck_store.limits import Demand, Standing
from qdeck_store.profile import Ability, Profile
from qdeck_store.records import Job, Node, Pool
from qdeck_store.states import State
from qdeck_store.text.typed_json import to_json

FULL = Profile(
    title="Everything",
    abilities=tuple(
        set(Ability) - {Ability.NODE_SHELL, Ability.CREDENTIALS, Ability.REQUEUE, Ability.RECALL, Ability.LIMITS}
    ),
    submit_keys=("command", "script", "native", "queue", "slots", "memory", "time", "array", "pe", "upload", "scratch"),
    shell_keys=("queue", "pe", "slots", "memory"),
    resize_waiting=("slots", "memory", "time"),
    queues=("main", "gpu"),
    parallel_environments=("smp", "mpi"),
)


class Site:
    """Plays the daemon's part: holds its lock, writes the store and sends notices."""

    def __init__(self, home):
        self.paths = Paths.under(home)
        make_private(self.paths.state)
        self.db = sqlite3.connect(self.paths.store, isolation_level=None, check_same_thread=False)
        self.db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF")
        schema.migrate(self.db)
        self.reader = Reader(self.paths)
        self._lock = self.paths.lock.open("w")
        fcntl.flock(self._lock, fcntl.LOCK_EX)
        self.insert("meta", key="config_signature", value=self.paths.config_signature())
        self.client = Client(self.paths)
        self.client.answers[messages.Submit] = self._submit
        self.client.answers[messages.Place] = self._place

    def _place(self, request, _):
        """As the daemon judges on a cluster that has no limits."""
        with closing(Reader(self.paths)) as reader:
            cluster, members = reader.cluster(request.cluster), placement.nodes_by_pool(reader, request.cluster)
            demand, pools = Demand.of_spec(request.spec), reader.pools(request.cluster)
        verdicts = (
            placement.judge(cluster, pool, members[pool.name], demand, Standing(), time.time()) for pool in pools
        )
        return list(map(placement.placement, pools, verdicts))

    def _submit(self, request, _):
        self.job(99, "pending", request.cluster)
        return ActionResult(f"{request.cluster}:99", 0, "Submitted.")

    def close(self):
        self._lock.close()
        self.reader.close()
        self.db.close()

    def insert(self, table, **values):
        query = f"INSERT OR REPLACE INTO {table} ({', '.join(values)}) VALUES ({rows.placeholders(len(values))})"
        return self.db.execute(query, list(values.values())).lastrowid

    def cluster(self, name="hpc", profile=FULL, **values):
        now = time.time()
        usual = {"scheduler": "any", "position": 0, "configured": 1, "read_only": 0, "is_default": 0, "health": "ok"}
        usual |= {"polled_at": now, "fresh_until": now + 3600}
        self.insert("clusters", name=name, profile=to_json(profile), **usual | values)
        self.notify("clusters")

    def job(self, id, state="running", cluster="hpc", *, archived=0, **values):
        job = Job(str(id), State(state), cluster=cluster, **{"name": f"job-{id}", "uid": None} | values)
        uid = self.insert("jobs", **{name: value for name, (value,) in rows.job_columns([job]).items()})
        if archived:
            self.db.execute("UPDATE jobs SET archived = 1 WHERE uid = ?", [uid])
        return uid

    def array(self, id, states, state="running", **values):
        uid = self.job(id, state, tasks={each: states.count(each) for each in states}, **values)
        for number, each in enumerate(states, 1):
            self.job(f"{id}_{number}", each, parent_uid=uid, task_id=str(number), **values)
        return uid

    def submitted_here(self, uid):
        values = {"cluster": "hpc", "created_at": 0, "status": "accepted", "spec": '{"command": ["true"]}'}
        self.insert("submissions", tag=f"tag{uid}", job_uid=uid, **values)

    def change(self, uid, **values):
        settings = ", ".join(f"{name} = ?" for name in values)
        self.db.execute(f"UPDATE jobs SET {settings} WHERE uid = ?", [*values.values(), uid])
        self.notify("jobs")

    def record(self, record):
        record = record._replace(cluster=record.cluster or "hpc")
        table = {Node: "nodes", Pool: "pools"}.get(type(record), "scratch")
        values = dict(zip(record._fields, rows.to_row(record), strict=True))
        self.insert(table, **values | ({"node": record.node or ""} if table == "scratch" else {}))

    def notify(self, *what):
        self.client.notices.put(Notice(what))


class Client:
    """`calls` lists each request. An answer is a value, an error to raise, or a function of the request and caller."""

    def __init__(self, paths):
        self.paths = paths
        self.calls = []
        self.notices = queue.Queue()
        self.logs = {}
        self.answers = {
            messages.Act: lambda request, _: [ActionResult(f"hpc:{uid}", 0, "") for uid in request.uids],
            messages.RestartJobs: [ActionResult("hpc:99", 0, "Restarted as hpc:99.")],
            messages.Refresh: {},
            messages.Freshen: None,
            messages.Preview: lambda request, _: (
                f"#!/bin/sh\n#SLOTS {request.spec.slots}\n{' '.join(request.spec.command)}"
            ),
            messages.ResizeJob: "Resized.",
            messages.Operate: "Done.",
            messages.Explain: Explanation("Other jobs are ahead of it."),
            messages.MeasureUsage: Usage(),
            messages.ReadRecords: {},
            messages.ReadSamples: [],
            messages.ReadLog: self._read_log,
            messages.SearchLog: None,
        }

    def asked(self, kind):
        return [request for request in self.calls if isinstance(request, kind)]

    def call(self, request, *, progress=None, ask=None):
        self.calls.append(request)
        answer = self.answers[type(request)]
        if isinstance(answer, Exception):
            raise answer
        return answer(request, SimpleNamespace(progress=progress, ask=ask)) if callable(answer) else answer

    def _read_log(self, request, _):
        data = self.logs.get((request.uid, request.stream), b"")
        start = max(0, len(data) + request.offset) if request.offset < 0 else request.offset
        return LogChunk(data[start : start + request.length], start, len(data))

    def watch(self):
        return Watch(self.notices)


class Watch:
    def __init__(self, notices):
        self._notices = notices

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def __iter__(self):
        return iter(self._notices.get, None)

    def close(self):
        self._notices.put(None)
