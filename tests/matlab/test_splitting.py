"""Dividing an array among several jobs."""

import random
from types import SimpleNamespace

import pytest

from qdeck import splitting
from qdeck_store.answers import ActionResult
from qdeck_store.errors import Refused, UsageError
from qdeck_store.jobfile.task_ranges import format_tasks, parse_tasks
from qdeck_store.profile import Profile
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec
from qdeck_store.states import State


def test_every_task_runs_once_within_the_limit_and_the_throttle():
    chance = random.Random(1)
    for _ in range(300):
        tasks = sorted(chance.sample(range(1, 60), chance.randint(1, 40)))
        largest = chance.choice([0, 1, 7, 10, 59, None])
        jobs = len(splitting.split(JobSpec(array=format_tasks(tasks)), largest))
        throttle = chance.randint(jobs, 45)
        numbers, at_once = [], 0
        for piece in splitting.split(JobSpec(array=format_tasks(tasks), throttle=throttle), largest):
            own = parse_tasks(piece.spec.array) if piece.spec.array else [0]
            assert largest is None or (min(largest, 1) <= own[0] and own[-1] <= largest)
            numbers += [int(piece.spec.env["QDECK_TASK_OFFSET"]) + each for each in own]
            at_once += min(piece.spec.throttle or len(own), len(own))
        assert numbers == tasks
        assert at_once <= throttle


def test_slurms_default_takes_a_thousand_tasks_in_one_array():
    assert [piece.spec.array for piece in splitting.split(JobSpec(array="1-1000"), 1000)] == ["1-1000"]
    assert [piece.spec.array for piece in splitting.split(JobSpec(array="1-1001"), 1000)] == ["1-1000", "1"]
    with pytest.raises(UsageError, match="3 arrays"):
        splitting.split(JobSpec(array="1-2500", throttle=2), 1000)


def test_a_refused_piece_takes_the_earlier_ones_with_it(monkeypatch):
    first, killed = Job("7", State.PENDING, cluster="hpc", workdir="/jobs/7"), []

    def submit(session, cluster, spec):
        if spec.workdir:
            raise Refused("Too many jobs.")
        return SimpleNamespace(jobs=[first])

    def act(session, verb, jobs):
        killed.extend(jobs)
        return [ActionResult(job.ref, 0, "Killed.") for job in jobs]

    cluster = SimpleNamespace(profile=Profile(max_array_size=2))
    monkeypatch.setattr(splitting.freshness, "polled", lambda session, name: {name: cluster})
    monkeypatch.setattr(splitting.submitting, "submit", submit)
    monkeypatch.setattr(splitting.controlling, "act", act)
    with pytest.raises(Refused, match=r"Too many jobs.*have been killed: hpc:7"):
        splitting.submit_in_pieces(None, "hpc", JobSpec(array="1-3"))
    assert killed == [first]
