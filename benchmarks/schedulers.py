"""Stand-ins for the other schedulers. Each yields a cluster's table and a function that grows its queue to a size."""

import json
import shlex
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.slurm.model import name_of
from tests.backends.azure_batch import driver
from tests.backends.azure_batch.standin import StandIn

CAPTURES = Path(__file__).parents[1] / "tests" / "backends"
LONG_AGO = "2020-01-01T00:00:00.1234567Z"
_TASKS_IN_A_JOB = 1000


def _commands(home, scheduler, **scripts):
    folder = home.root / "bin"
    folder.mkdir()
    for name, lines in scripts.items():
        (folder / name).write_text(f"#!/bin/sh\n{lines}\n")
        (folder / name).chmod(0o755)
    return {"scheduler": scheduler, "setup": f"PATH={shlex.quote(str(folder))}:$PATH", "users": "all"}


def _cat(path):
    return f"cat {shlex.quote(str(path))}"


@contextmanager
def gridengine(home):
    captured, listing = CAPTURES / "gridengine" / "captures", home.root / "qstat.xml"
    head, row = (captured / "qstat.xml").read_text().split("    <job_list", 2)[:2]

    def fill(size):
        rows = ("    <job_list" + row.replace(">67<", f">{n}<").replace("wide", name_of(n)) for n in range(1, size + 1))
        listing.write_text(f"{head}{''.join(rows)}</queue_info><job_info></job_info></job_info>\n")

    fill(0)
    qconf = f'if [ "$1" = -sp ]; then {_cat(captured / "qconf-sp.txt")}; else {_cat(captured / "qconf-setup.txt")}; fi'
    scripts = {"qstat": _cat(listing), "qhost": _cat(captured / "qhost.xml"), "qconf": qconf, "qacct": ":"}
    yield _commands(home, "gridengine", **scripts) | {"read_only": True}, fill


@contextmanager
def htcondor(home):
    listing = home.root / "condor_q.txt"
    rest = (CAPTURES / "htcondor" / "captures" / "condor_q.txt").read_bytes().splitlines()[0].partition(b"\t")[2]

    def fill(size):
        listing.write_bytes(b"".join(b"%d\t%s\n" % (number, rest) for number in range(1, size + 1)))

    fill(0)
    scripts = {"condor_version": "echo '$CondorVersion: 23.9.6 $'", "condor_config_val": ":", "condor_status": ":"}
    yield _commands(home, "htcondor", condor_q=f'[ "$1" = -factory ] || {_cat(listing)}', **scripts), fill


@contextmanager
def yarn(home):
    captures = CAPTURES / "yarn" / "captures"
    replies = {
        "info": b'{"clusterInfo": {"haState": "ACTIVE", "resourceManagerVersion": "3.4.2"}}',
        "scheduler": (captures / "capacity.json").read_bytes(),
        "nodes": (captures / "nodes.json").read_bytes(),
    }

    class Manager(BaseHTTPRequestHandler):
        def do_GET(self):
            address, _, query = self.path.partition("?")
            reply = replies.get(address.rpartition("/")[2], b"{}")
            # All are running, so none is listed when accounting asks for those that have ended.
            if address.endswith("/apps") and "RUNNING" not in query:
                reply = b'{"apps": null}'
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", len(reply))
            self.end_headers()
            self.wfile.write(reply)

        def log_message(self, *_):
            pass

    def fill(size):
        replies["apps"] = yarn_applications(size)

    fill(0)
    with ThreadingHTTPServer(("127.0.0.1", 0), Manager) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"scheduler": "yarn", "url": f"http://127.0.0.1:{server.server_port}", "users": "all"}, fill
        server.shutdown()


def yarn_applications(size):
    """A captured application, repeated as if another tool had started it."""
    app = json.loads((CAPTURES / "yarn" / "captures" / "applications.json").read_bytes())["apps"]["app"][0]
    app |= {"applicationType": "SPARK", "state": "RUNNING", "finalStatus": "UNDEFINED", "finishedTime": 0}
    apps = [app | {"id": f"application_1_{n}", "name": name_of(n)} for n in range(size)]
    return json.dumps({"apps": {"app": apps}}).encode()


@contextmanager
def azure(home):
    def fill(size):
        for job in range(len(service.account.jobs), size // _TASKS_IN_A_JOB):
            service.add_job(name_of(job), "pool", {str(task): "/bin/true" for task in range(_TASKS_IN_A_JOB)})
            for task in service.account.job(name_of(job)).tasks.values():
                task.view["stateTransitionTime"] = LONG_AGO

    with StandIn(home.root / "azure", checked=False) as service:
        home.env |= driver.keys(service)
        yield driver.table(service), fill
