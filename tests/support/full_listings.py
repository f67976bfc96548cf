"""Counting the requests that make a real slurmctld send every user's jobs."""

import re


def count_full_listings(bed, service):
    counts = re.findall(
        r"REQUEST_(?:JOB_INFO|PRIORITY_FACTORS) +\( *\d+\) count:(\d+)", bed.admin(service, "sdiag").stdout
    )
    return sum(map(int, counts))


def use_every_command(bed, qdeck):
    """A user's day on the cluster `hpc`, with several jobs at a time."""
    gate = bed.workdir() / "gate"
    running = [qdeck.submit("hpc", "--", "sh", "-c", f"echo hi; until [ -e {gate} ]; do sleep 1; done") for _ in "ab"]
    waiting = [qdeck.submit("hpc", "--directive=--begin=now+1hour", "--", "true") for _ in "abc"]
    for ref in running:
        qdeck.wait_for(ref, "running")
    qdeck.run("hold", *waiting[:2])
    qdeck.run("release", *waiting[:2])
    qdeck.run("show", waiting[0])
    assert qdeck.json("why", waiting[0])["rank"]["priority"]
    qdeck.run("logs", running[0])
    qdeck.run("exec", running[0], "--", "true")
    dashboard = qdeck.terminal(size=(170, 40))
    dashboard.wait_for(waiting[-1].partition(":")[2])
    dashboard.press("/")
    dashboard.type(f"id:{waiting[-1].partition(':')[2]}")
    dashboard.press("enter")
    dashboard.wait_for("Its earliest start time has not come.")
    qdeck.run("kill", "--yes", *waiting)
    gate.touch()
    qdeck.run("wait", *running)
