"""A user's day, through the Python API. Any action may fail in an outage, but none may give a wrong answer."""

import hashlib
import socket
import time
from collections import Counter
from pathlib import Path

import qdeck
from qdeck_backends.testing.waiting import wait_until
from tests.clusters.host import BedError

# How often each method of User is picked, in a hundred actions.
SHARES = {
    "submit": 14,
    "kill": 4,
    "run": 4,
    "sweep": 1,
    "sbatch": 3,
    "fetch": 12,
    "copy": 10,
    "forward": 10,
    "read": 42,
}
MAKE_DATA = "head -c 40000 /dev/urandom >data; sha256sum <data"
ECHO_SERVER = """
import socketserver
class Echo(socketserver.BaseRequestHandler):
    def handle(self):
        while data := self.request.recv(65536):
            self.request.sendall(data)
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Echo)
print(server.server_address[1], flush=True)
server.serve_forever()
"""


def digest(path):
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


class User:
    def __init__(self, bed, slurm, folder, chance):
        self.slurm, self.chance = slurm, chance
        self.project, self.copies, self.remote = folder / "project", folder / "copies", bed.workdir()
        self.project.mkdir()
        self.copies.mkdir()
        (self.project / "qdeck.toml").write_text('cluster = "hpc"\n')
        self.tried, self.failed = Counter(), Counter()
        self.replies, self.problems = {}, []
        self.files_compared = 0
        self.makers, self.runs, self.sweeps = [], [], []
        self.server = self.port = None

    def act(self):
        (action,) = self.chance.choices(list(SHARES), SHARES.values())
        self.tried[action] += 1
        try:
            getattr(self, action)()
        except (qdeck.QdeckError, ConnectionError, TimeoutError, BedError):
            self.failed[action] += 1
            time.sleep(0.5)

    def submit(self):
        if self.chance.random() < 0.1:
            self._send(qdeck.submit, self._array_lines(), array="1-4")
        else:
            self.makers.append(self._send(qdeck.submit, f"{MAKE_DATA}; exit {self.chance.choice([0, 0, 1, 7])}"))

    def kill(self):
        tasks = {"array": "1-4"} if self.chance.random() < 0.1 else {}
        self._send(qdeck.submit, "sleep 20", hold=self.chance.random() < 0.2, **tasks).kill()

    def run(self):
        """The job must see the project as it was, however soon it is edited."""
        edited = self.project / "input"
        edited.write_bytes(self.chance.randbytes(20000))
        self.runs.append((self._send(qdeck.run, f"cp input seen; {MAKE_DATA}", detach=True), digest(edited)))
        edited.write_text("edited meanwhile")

    def sweep(self):
        lines = 'echo "{\\"twice\\": $((2 * {n}))}" >result.json'
        self.sweeps.append(self._send(qdeck.submit, lines, grid={"n": self.chance.sample(range(1000), 4)}))

    def sbatch(self):
        if self.chance.random() < 0.2:
            self.slurm.sbatch("array", self._array_lines(), "--array=1-4")
        else:
            self.slurm.sbatch("plain", f"exit {self.chance.choice([0, 1, 7])}")

    def fetch(self):
        """A copy that was edited here is the only one of its kind, so it must outlast the next fetch."""
        job = self._ended_job()
        copy = self.copies / job.id / "data"
        mine = digest(copy) if copy.with_name("is-edited").exists() else None
        try:
            job.fetch(to=copy.parent)
        except qdeck.Refused:
            if not mine:
                raise
        finally:
            if mine:
                self._compare(copy, mine)
        if not mine:
            self._compare(copy, digest(Path(job.workdir, "data")))
            if self.chance.random() < 0.3:
                copy.write_bytes(self.chance.randbytes(100))
                copy.with_name("is-edited").touch()

    def copy(self):
        sent, name = self.copies / "sent", f"file{self.chance.randrange(50)}"
        sent.write_bytes(self.chance.randbytes(self.chance.randrange(300_000)))
        before = digest(self.remote / name)
        try:
            qdeck.put(sent, f"hpc:{self.remote / name}", overwrite=True)
        except qdeck.QdeckError:
            self._compare(self.remote / name, before, digest(sent))
            raise
        self._compare(self.remote / name, digest(sent))
        qdeck.get(f"hpc:{self.remote / name}", self.copies / name, overwrite=True)
        self._compare(self.copies / name, digest(sent))

    def forward(self):
        data = self.chance.randbytes(30000)
        local_port = self.server.forward(self.port).local_port
        with socket.create_connection(("127.0.0.1", local_port), timeout=10) as connection:
            connection.sendall(data)
            with connection.makefile("rb") as stream:
                echo = stream.read(len(data))
        if not data.startswith(echo):
            self.problems.append("a forwarded port gave other bytes than were sent")
        if echo != data:
            raise ConnectionError
        if self.chance.random() < 0.5:
            self.server.stop_forward()

    def read(self):
        job = self._ended_job()
        question = self.chance.choice(["logs", "logs", "why", "usage", "script"])
        answer = getattr(job, question)()
        if question == "logs" and (digest(Path(job.workdir, "data")) or "no data") not in answer:
            self.problems.append(f"the log of {job.ref} is {answer!r}")

    def begin_round(self):
        """Without faults, so that every action has something to work on."""
        self.server = self._send(qdeck.submit, ["python3", "-c", ECHO_SERVER])
        self.makers = [self._send(qdeck.submit, MAKE_DATA).wait(timeout=300)]
        self.port = int(wait_until(self.server.logs))
        self.slurm.requeue_one(self.chance.choice([0, 6]))

    def kill_what_never_ends(self):
        """That is the server, and any held job whose kill an outage stopped."""
        for job in qdeck.jobs():
            if job.state == "held" or (job.ref == self.server.ref and job.state == "running"):
                job.kill()

    def check_results(self):
        for run, seen in self.runs:
            job = wait_until(lambda run=run: (now := qdeck.job(run.ref)).results_state != "due" and now, 300)
            self._compare(Path(job.results, "seen"), seen)
            self._compare(Path(job.results, "data"), digest(Path(job.workdir, "data")))
        for sweep in self.sweeps:
            rows = qdeck.results(sweep)
            if len(rows) != 4 or any(row.values != {"twice": 2 * int(row.params["n"])} for row in rows):
                self.problems.append(f"the results of {sweep.ref} are {rows}")
        self.runs, self.sweeps = [], []

    def _send(self, submit, command, **keys):
        name = f"{self.slurm.prefix}-{len(self.replies)}"
        try:
            job = submit(command, cluster="hpc", name=name, **keys)
        except qdeck.QdeckError as error:
            self.replies[name] = "unknown" if isinstance(error, qdeck.OutcomeUnknown) else "refused"
            raise
        self.replies[name] = "accepted"
        return job

    def _array_lines(self):
        return f'[ "$SLURM_ARRAY_TASK_ID" != {self.chance.randint(1, 8)} ] || exit 4'

    def _ended_job(self):
        job = qdeck.job(self.chance.choice(self.makers).ref)
        return job if job.state in ("succeeded", "failed") else self.makers[0]

    def _compare(self, path, *allowed):
        self.files_compared += 1
        if digest(path) not in allowed:
            self.problems.append(f"{path} has the hash {digest(path)}, and not one of {allowed}")
