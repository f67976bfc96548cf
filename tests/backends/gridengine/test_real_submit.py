"""Jobs on a real Grid Engine. Each test starts its jobs together, to keep the waiting short."""

import re
import time
from dataclasses import replace
from pathlib import Path

import pytest

from qdeck_backends.testing.waiting import eventually
from qdeck_store.errors import Refused
from qdeck_store.records import Job
from qdeck_store.spec import JobSpec, Parallel, Resize, Staging
from qdeck_store.states import Cause, State
from qdeck_store.text.units import MIB
from tests.backends.gridengine.cell import sh
from tests.support import transfers

pytestmark = pytest.mark.clusters("gridengine")


async def test_each_way_of_ending_has_its_cause(cell):
    began = time.time()
    specs = [
        sh("i=0; while [ $i -lt 50000 ]; do i=$((i + 1)); done"),
        *(sh(f"exit {code}") for code in (99, 100, 227)),
        sh("kill -SEGV $$"),
        sh("sleep 600", time=2),
        sh("for i in $(seq 40); do sleep 600 & done; wait", memory=30 * MIB),
    ]
    jobs = [await cell.submit(spec) for spec in specs]
    ended = await cell.finish(*jobs)
    assert [(job.state, job.cause, job.exit_code, job.signal, job.restarts) for job in ended] == [
        (State.SUCCEEDED, None, 0, None, 0),
        (State.FAILED, Cause.EXIT_CODE, 99, None, 0),
        (State.FAILED, Cause.EXIT_CODE, 100, None, 0),
        (State.FAILED, Cause.EXIT_CODE, 227, None, 0),
        (State.FAILED, Cause.SIGNAL, None, 11, 0),
        (State.FAILED, Cause.TIME_LIMIT, None, 9, 0),
        (State.FAILED, Cause.OUT_OF_MEMORY, None, 9, 0),
    ]
    assert (await cell.backend.usage(ended[0])).cpu_time == ended[0].cpu_time > 0
    assert ended[-1].peak_memory > 30 * MIB

    caught_up = {job.id: job for job in await cell.backend.ended_since(began)}
    assert [(caught_up[job.id].cause, caught_up[job.id].exit_code) for job in jobs] == [
        (job.cause, job.exit_code) for job in ended
    ]
    assert await cell.backend.ended_since(time.time() + 3600) == []
    # The same number, on a job that was submitted later.
    assert await cell.backend.outcomes([jobs[0]._replace(submitted_at=time.time() + 3600)]) == []


async def test_an_array_may_have_any_indexes_and_a_throttle(cell, open_cell):
    tasks = await cell.submit_all(sh("echo $QDECK_TASK_ID", array="0-1,7,4000000000", throttle=3, hold=True))
    indexes = ["0", "1", "7", "4000000000"]
    assert [task.task_id for task in tasks] == indexes
    listed = await (await open_cell()).listed()
    assert [(listed[task.id].task_id, listed[task.id].tag) for task in tasks] == [(i, tasks[0].tag) for i in indexes]
    shown = cell.bed.ssh("gridengine", f"qstat -j {tasks[0].parent_id}").stdout
    assert re.search(r"maximum concurrency: +3", shown)

    assert await cell.backend.release([Job(tasks[0].parent_id, State.HELD)]) == {}
    assert [task.task_id for task in await cell.finish(*tasks)] == indexes
    assert [await cell.log(task) for task in tasks] == [f"{index}\n" for index in indexes]
    caught_up = {job.id: job.task_id for job in await cell.backend.ended_since(tasks[0].submitted_at)}
    assert [caught_up[task.id] for task in tasks] == indexes


async def test_after_runs_a_job_only_if_the_others_succeeded(cell):
    good = await cell.submit_all(sh("true", array="1-2", hold=True))
    bad = await cell.submit_all(sh('test "$QDECK_TASK_ID" = 1', array="1-2", hold=True))
    waits_for = [(good[0].parent_id,), (bad[0].id,), (good[0].parent_id, bad[0].parent_id)]
    followers = [await cell.submit(sh("echo ran", after=after)) for after in waits_for]

    waiting = await cell.wait_for(followers[0], State.PENDING)
    assert waiting.reason == f"waiting for job {good[0].parent_id}"
    assert good[0].parent_id in (await cell.backend.explain(waiting)).summary
    await cell.backend.hold([waiting])
    assert (await cell.listed())[waiting.id].state is State.HELD

    assert await cell.backend.release([waiting, *good, *bad]) == {}
    assert [job.state for job in await cell.finish(*followers)] == [State.SUCCEEDED, State.SUCCEEDED, State.FAILED]
    assert [await cell.log(job) for job in followers] == ["ran\n", "ran\n", ""]
    assert f"job {bad[0].parent_id} failed" in await cell.log(followers[2], "stderr")


async def test_secrets_reach_the_job_and_nothing_else(cell):
    secret = "s3cret 'va$lue\n#$ -q x"
    spec = sh('printf "%s|%s" "$TOKEN" "$MODE"', env={"MODE": "a,b c"}, pass_env=("TOKEN",), hold=True)
    plan, receipt = await cell.prepare(replace(spec, secrets={"TOKEN": secret}, directives=("-ac colour=red",)))
    (job,) = await cell.backend.send(plan, receipt)
    cell.numbers.add(job.id)
    shown = cell.bed.ssh("gridengine", f"qstat -j {job.id}").stdout
    assert "colour=red" in shown
    assert "s3cret" not in shown + plan.preview + receipt + repr(job)
    file = Path(await cell.backend.private_folders.folder(plan.tag)) / "secrets"
    assert (file.stat().st_mode & 0o777, file.parent.stat().st_mode & 0o777) == (0o600, 0o700)

    cell.bed.ssh("gridengine", f"touch -d '1 hour ago' {file}")
    await cell.backend.survey()
    await cell.backend.release([job])
    await cell.finish(job)
    assert await cell.log(job) == f"{secret}|a,b c"
    assert not file.exists()


async def test_the_hourly_sweep_removes_what_finished_jobs_left(cell):
    tasks = await cell.submit_all(sh("true", array="1-2", hold=True, pass_env=("A",), secrets={"A": "b"}))
    folder = Path(await cell.backend.private_folders.folder(tasks[0].tag))
    # As when a submit filter's banner has a line that is a number.
    cell.bed.ssh("gridengine", f"sed -i '1i 999999' {folder}/id; touch -d '1 hour ago' {folder}/secrets")
    await cell.backend.survey()
    assert (folder / "secrets").exists()
    await cell.backend.kill(tasks)
    await cell.backend.survey()
    assert sorted(path.name for path in folder.iterdir()) == ["id", "record"]
    cell.bed.ssh("gridengine", f"touch -d '40 days ago' {folder}")
    await cell.backend.survey()
    assert not folder.exists()


async def test_a_native_script_keeps_its_directives_unless_a_key_overrides(cell):
    script = (
        "#!/bin/bash\n#$ -N mine -pe smp 2\n#$ -l h_rt=0:10:00,h_vmem=100M  # small\n"
        "#$ -j y -o $JOB_NAME-$TASK_ID.log\n"
        'echo "$NSLOTS $SGE_TASK_ID ${BASH_VERSION:+bash}"; echo oops >&2\n'
    )
    plain = await cell.submit(JobSpec(native=script + "#$ -S /bin/bash\n", hold=True))
    tasks = await cell.submit_all(JobSpec(native=script, slots=3, memory=600 * MIB, array="0,5", hold=True))
    for job, size in ((plain, (2, 200 * MIB, 600)), (tasks[1], (3, 600 * MIB, 600))):
        listed = await cell.wait_for(job, State.HELD)
        assert (listed.slots, listed.memory, listed.time_limit) == (job.slots, job.memory, job.time_limit) == size
        assert listed.name == job.name == "mine"
    await cell.backend.release([plain, *tasks])
    await cell.finish(plain, *tasks)
    assert await cell.log(plain, "stderr") == "2 undefined bash\noops\n"
    assert [await cell.log(task) for task in tasks] == ["3 0 bash\noops\n", "3 5 bash\noops\n"]


async def test_a_job_is_found_by_its_tag_whether_queued_or_finished(cell):
    since = time.time()
    sent = [await cell.prepare(spec) for spec in (sh("true", array="0,3", hold=True), sh("exit 4"), sh("true"))]
    tasks, (job,) = [await cell.backend.send(*each) for each in sent[:2]]
    cell.numbers.add(tasks[0].parent_id)
    # This one has to write its own id, as if qsub could not.
    unnoted = await cell.submit(sh("true", hold=True))
    cell.bed.ssh("gridengine", f": >{await cell.backend.private_folders.folder(unnoted.tag)}/id")
    await cell.backend.release([unnoted])
    await cell.finish(job, unnoted)

    queued, finished, unsent = [await cell.backend.find(plan.tag, receipt, since) for plan, receipt in sent]
    assert [(each.id, each.task_id, each.stdout) for each in queued] == [(t.id, t.task_id, t.stdout) for t in tasks]
    assert [(each.id, each.exit_code, each.stdout, each.tag) for each in finished] == [(job.id, 4, job.stdout, job.tag)]
    assert unsent == []
    for ended in (job, unnoted):
        assert [each.id for each in await cell.backend.find(ended.tag, None, since)] == [ended.id]


async def test_what_qsub_refuses_is_a_refusal(cell):
    with pytest.raises(Refused, match=r"unknown resource.*nonesuch"):
        await cell.submit(sh("true", directives=("-l nonesuch=1",)))


async def test_an_awkward_folder_and_default_name_work(cell):
    folder = f"{cell.bed.workdir()}/it's $HOME,\nnew: é"
    spaced = f"{cell.bed.workdir()}/two words, a:b"
    jobs = [await cell.submit(JobSpec(script="pwd", source="/x/2 go.sh", workdir=each)) for each in (folder, spaced)]
    assert [job.name for job in await cell.finish(*jobs)] == ["job-2_go.sh"] * 2
    assert [await cell.log(job) for job in jobs] == [f"{folder}\n", f"{spaced}\n"]


async def test_mpi_ranks_and_shards_span_nodes(cell):
    ranks = await cell.submit(sh("hostname", parallel=Parallel.MPI, nodes=2, slots=4, memory=4096 * MIB))
    shard = 'echo "$QDECK_SHARD/$QDECK_SHARDS $(hostname)"; [ "$QDECK_SHARD" != "$FAILING" ] || exit 6'
    shards, failing = [
        await cell.submit(sh(shard, parallel=Parallel.SHARDS, nodes=3, memory=3072 * MIB, env={"FAILING": number}))
        for number in ("none", "2")
    ]
    ended = await cell.finish(ranks, shards, failing)
    assert [(job.exit_code, job.slots, job.nodes) for job in ended] == [(0, 4, 2), (0, 3, 3), (6, 3, 3)]
    hosts = (await cell.log(ranks)).split()
    assert [hosts.count(host) for host in set(hosts)] == [2, 2]
    lines = sorted(line.split() for line in (await cell.log(shards)).splitlines())
    assert [number for number, _ in lines] == ["0/3", "1/3", "2/3"]
    assert len({host for _, host in lines}) == 3


async def test_a_job_warned_of_its_limit_requeues_itself_and_resumes(cell, monkeypatch):
    """The work takes three runs, since a requeued job gets no warning and has to time itself."""
    lines = 'echo saved >>state; [ "$(wc -l <state)" -ge 3 ] || exec sleep 600; cat state'
    with monkeypatch.context() as patch:
        # A later run then stops after 15 s, which gives a busy machine 35 s to queue it again.
        patch.setattr("qdeck_backends.jobscript.body.warning_lead", lambda limit: 30)
        resumed = await cell.submit(sh(lines, time=60, scratch=Staging(checkpoint=("state",), resubmit=2)))
    keys = {"directives": ("-l h_rt=100",), "scratch": Staging(copy_out=("out",)), "hold": True}
    stopped = await cell.submit(sh("echo half >out; exec sleep 600", **keys))
    await cell.backend.resize(stopped, Resize(time=40))
    await cell.backend.release([stopped])
    assert [(job.state, job.cause, job.restarts) for job in await cell.finish(resumed, stopped)] == [
        (State.SUCCEEDED, None, 2),
        (State.FAILED, Cause.TIME_LIMIT, 0),
    ]
    assert await cell.log(resumed) == "saved\n" * 3
    assert (Path(stopped.workdir) / "out").read_text() == "half\n"


async def test_the_first_shard_is_no_task_that_its_host_must_clear_away(cell):
    """The next run of a job stays in Rt if such a task outlasts it. Each task has a spool folder inside the job's."""
    job = await cell.submit(sh('echo "$QDECK_SHARD ${SGE_JOB_SPOOL_DIR##*/}"', parallel=Parallel.SHARDS, nodes=2))
    await cell.finish(job)
    first, second = sorted((await cell.log(job)).splitlines())
    assert first == f"0 {job.id}.1"
    assert re.fullmatch(r"1 1\.ge\d", second)


async def test_a_foreign_jobs_log_files_and_usage_are_found(cell, tmp_path):
    folder = cell.bed.workdir()
    number = cell.qsub(f"-N theirs -wd {folder} -e {folder}", "echo out; echo err >&2; sleep 600")
    job = await cell.wait_for(Job(number, State.PENDING), State.RUNNING)

    async def measured():
        return (await cell.backend.usage(job)).peak_memory

    assert await eventually(measured) > MIB
    await eventually(lambda: (folder / f"theirs.e{number}").read_text())
    assert [await cell.log(job), await cell.log(job, "stderr")] == ["out\n", "err\n"]
    assert await transfers.fetch(cell.backend, job, ["*.o*"], tmp_path) == [f"theirs.o{number}"]
    assert await cell.log(job._replace(state=State.FAILED)) == "out\n"


async def test_a_job_runs_for_an_account_whose_shell_is_tcsh(open_cell):
    cell = await open_cell(host="lab-tcsh")
    job = await cell.submit(sh("echo $((1 + 1))"))
    (ended,) = await cell.finish(job)
    assert (ended.state, await cell.log(job)) == (State.SUCCEEDED, "2\n")
