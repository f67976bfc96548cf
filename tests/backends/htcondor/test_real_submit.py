"""Submitting to the real pool: files both ways, descriptions of one's own, and job factories."""

import os
import random
import re
from pathlib import Path

import pytest

from qdeck_backends.htcondor import macros
from qdeck_backends.htcondor.classads import Columns, string
from qdeck_backends.jobscript.staging import store_name
from qdeck_backends.testing.waiting import eventually
from qdeck_store.errors import Refused
from qdeck_store.spec import Resize
from tests.backends.htcondor.driver import array_of, spec_of

pytestmark = pytest.mark.clusters("htcondor")

AWKWARD = ['say "hi"', "it's", "$(Cluster) $ENV(HOME) $", "back\\slash\\", '\\"', "a;b, c=d #e", "né 世 \t."]
PIECES = [*"\\\"'$() \t;,#=@xé\x1b", "$(", "ENV", "Cluster", "queue"]


async def test_a_job_takes_its_files_along_and_brings_back_only_what_it_made(pool):
    folder = pool.bed.workdir() / 'a $(x), "b"'
    pool.shell(f"mkdir '{folder}'; cd '{folder}'; echo 'cat in*/a*' >step.sh; : >unnamed")
    (pool.folder / "in, put").mkdir()
    (pool.folder / "in, put/a$(b)\nc").write_text("data\n")
    line = (
        'sh step.sh; ls; hostname; echo "$KEY"; echo new >>step.sh; mkdir -p a/b; echo 1 >a/b/c; ln -s a link; mkfifo p'
    )
    job = await pool.submit(
        line, workdir=str(folder), upload=["in, put", ], requirements='Group == "physics"', gpus=1,
        pass_env=["KEY"], environ={"KEY": "hush-hush"}, hold=True, directives=["priority = 5"], account="lab.x",
    )  # fmt: skip
    before = (folder / "in, put/a$(b)\nc").stat().st_ctime_ns
    ad = pool.shell(f"condor_q -long {job.id}")
    assert "hush-hush" not in ad
    assert 'AcctGroup = "lab.x"' in ad
    assert (job.state, job.gpus, job.priority, job.workdir) == ("held", 1, 5, str(folder))

    assert await pool.backend.release([job]) == {}
    assert await pool.output(job) == "data\nin, put\nstep.sh\nht2\nhush-hush\n"
    assert (folder / "a/b/c").read_text() == "1\n"
    assert (folder / "step.sh").read_text().endswith("new\n")
    assert (folder / "in, put/a$(b)\nc").stat().st_ctime_ns == before
    made = {path.name for path in folder.iterdir()} - {"step.sh", "unnamed", "in, put"}
    assert made == {".qdeck", "a", "link", f"sh-{job.id}.out", f"sh-{job.id}.err"}
    assert [each.id for each in await pool.backend.find(job.tag, None, pool.began)] == [job.id]
    assert job.id in [each.id for each in await pool.backend.ended_since(pool.began)]
    assert await pool.backend.find("qdeck-nothing", None, pool.began) == []
    await pool.swept(job)


async def test_any_name_or_variable_stays_text(pool):
    chance = random.Random(0)
    texts = AWKWARD + ["".join(chance.choices(PIECES, k=chance.randint(1, 8))) for _ in range(300)]
    texts = [text for text in texts if not re.search(r"\$\$\w*\(", text)]
    lines = [f"My.T{at} = {macros.string('name', text)}" for at, text in enumerate(texts)]
    job = await pool.submit(["true"], name=AWKWARD[3], hold=True, directives=lines)
    assert job.name == AWKWARD[3]
    columns = Columns("condor_q", {}, {f"T{at}": f"T{at}" for at in range(len(texts))})
    (row,) = columns.rows((await pool.backend.transport.run(columns.command(job.id))).stdout)
    assert list(map(string, row.values())) == texts

    variables = {f"V{at}": value for at, value in enumerate(texts)}
    for own in ("\"OWN='x y' V0=lost\"", "OWN=x y; V0=lost"):
        native = f"executable = /usr/bin/env\nenvironment = {own}\noutput = out\nshould_transfer_files = YES\nqueue\n"
        printed = (await pool.output(await pool.submit(native=native, env=variables))).split("\n")
        assert {"OWN=x y", *(f"{name}={value}" for name, value in variables.items())} <= set(printed)


async def test_a_description_takes_what_it_names_and_some_of_its_jobs_can_be_rerun(pool):
    files = {
        "bin/show": '#!/bin/sh\ncat - "$1" common\n',
        "jobs/common": "!\n",
        "jobs/list": "a, 0\nb, 1\n",
        "jobs/x": "",
    }
    files |= {"jobs/a.dat": "A", "jobs/b.dat": "B", "jobs/in.0": "0", "jobs/in.1": "1"}
    for name, text in files.items():
        (pool.folder / name).parent.mkdir(exist_ok=True)
        (pool.folder / name).write_text(text)
    (pool.folder / "bin/show").chmod(0o755)
    pool.folder /= "jobs"
    native = (
        "executable = ../bin/show\narguments = $(set).dat\ninput = in.$(Process)\nshould_transfer_files = YES\n"
        "transfer_input_files = common, \\\n  $(set).dat\noutput = logs/$(set).out\nqueue set, n from list\n"
    )
    first, second = await pool.submit(native=native, slots=2, time="1h")
    assert (second.id, second.task_id, second.slots, second.time_limit) == (f"{first.parent_id}.1", "1", 2, 3600)
    assert [await pool.output(job) for job in (first, second)] == ["0A!\n", "1B!\n"]
    assert set(os.listdir(first.workdir)) == {"common", "list", "a.dat", "b.dat", "in.0", "in.1", "logs"}
    with pytest.raises(Refused, match="no error file"):
        await pool.log(first, "stderr")

    Path(second.stdout).unlink()
    (again,) = await pool.submit(native=native, array="1", workdir=first.workdir)
    assert (again.task_id, await pool.output(again)) == ("1", "1B!\n")
    assert await pool.log(first) == "0A!\n"


async def test_a_refusal_has_htcondors_words(pool):
    for keys, words in [
        ({"slots": 1001}, "more than 1000 cores"),
        ({"requirements": "Group =="}, "Parse error"),
        ({"directives": ["universe = dreamy"]}, "dreamy"),
    ]:
        with pytest.raises(Refused, match=words):
            await pool.submit(["echo", "never-queued"], **keys)
    assert not pool.shell("grep -rls never-queued qdeck-jobs/.htcondor", check=False)


async def test_a_throttled_array_shows_all_its_tasks_though_few_exist(pool):
    tasks = await pool.submit('test "$QDECK_TASK_ID" = 10 || exec sleep 600', array="10-50:10%2")
    array = array_of(tasks)
    assert [(task.id, task.task_id) for task in tasks] == [(f"{array.id}.{n}", f"{n + 1}0") for n in range(5)]
    await pool.until(tasks[2], "running")
    await pool.outcome(tasks[0])
    await pool.listing()
    listed = await pool.listing(await pool.connect())
    assert [listed[task.id].state for task in tasks[3:]] == ["pending"] * 2
    assert "a few at a time" in (await pool.backend.explain(listed[tasks[4].id])).summary
    assert tasks[4].id in await pool.backend.kill([listed[tasks[4].id]])
    with pytest.raises(Refused, match="not made all"):
        await pool.backend.resize(array, Resize(slots=2))

    assert await pool.backend.hold([array]) == {}
    assert {task.state for task in await pool.backend.look([array])} == {"held"}
    # With these gone, the paused factory is all that is left of the cluster.
    assert await pool.backend.kill(tasks[1:3]) == {}

    async def only_unmade():
        return [each for each in await pool.listing(fresh) if each.startswith(f"{array.id}.")] == [
            t.id for t in tasks[3:]
        ]

    fresh = await pool.connect()
    await eventually(only_unmade)
    await pool.listing()
    assert pool.private_folder(tasks[0]).exists()
    await pool.backend.kill([array])

    async def gone():
        return not await fresh.look([array])

    await eventually(gone)
    await pool.swept(tasks[0])


async def test_an_array_past_the_limit_of_one_submit_is_made_bit_by_bit(pool):
    pool.backend._site = pool.backend._site._replace(most_jobs=3)
    tasks = await pool.submit(["true"], array="1-5", requirements="false")
    assert [task.task_id for task in tasks] == list("12345")
    assert pool.shell(f"condor_q -factory {tasks[0].parent_id} -af JobMaterializeMaxIdle") == "2000"


async def test_a_checkpoint_outlives_the_time_limit_an_eviction_and_a_damaged_archive(pool):
    line = 'echo x >>state; echo "run $(wc -l <state)"; test "$(wc -l <state)" -ge 3 || exec sleep 600'
    keys = {
        "workdir": str(pool.bed.workdir()),
        "scratch": {"checkpoint": ["state"], "checkpoint_every": "1s", "resubmit": 1},
    }
    job = await pool.submit(line, time="24s", **keys)
    ended = await pool.outcome(job)
    assert (ended.cause, ended.restarts, await pool.log(ended)) == ("time-limit", 1, "run 1\nrun 2\n")

    def archives():
        sets = [path for path in Path(job.workdir).glob("qdeck-checkpoints/*") if ".notes." not in path.name]
        return sorted(sets, key=lambda path: path.stat().st_mtime_ns)

    os.truncate(archives()[-1], 1500)
    job = await pool.until(await pool.submit(line, **keys), "running")
    await eventually(lambda: all(path.stat().st_size > 1500 for path in archives()))
    assert await pool.backend.requeue([job]) == {}
    assert await pool.output(job) == "run 2\nrun 3\n"

    afresh = await pool.submit(line, **keys)
    assert await eventually(lambda: Path(afresh.stdout).exists() and Path(afresh.stdout).read_text()) == "run 1\n"


@pytest.mark.parametrize("has_chirp", [True, False])
async def test_a_plain_jobs_record_reaches_its_folder(pool, has_chirp):
    job = await pool.submit("exit 255", directives=[] if has_chirp else ["want_io_proxy = false"])
    await pool.outcome(job)
    lines = Path(job.workdir, ".qdeck/records", job.tag).read_text().splitlines()
    assert ([line.split()[0] for line in lines], lines[1]) == (["start", "exit", "end"], "exit 255")


async def test_a_plain_job_that_is_evicted_and_then_killed_keeps_its_logs_its_record_and_its_results(pool):
    job = await pool.submit("echo partial >result; echo ready; exec sleep 600")
    record = Path(job.workdir, ".qdeck/records", job.tag)
    for runs, stop in enumerate([pool.backend.requeue, pool.backend.kill], 1):
        await eventually(
            lambda runs=runs: Path(job.stdout).exists() and Path(job.stdout).read_text() == "ready\n" * runs
        )
        assert await stop([await pool.until(job, "running")]) == {}
        await eventually(lambda runs=runs: record.read_text().count("signal 15\nend ") == runs)
    assert Path(job.workdir, "result").read_text() == "partial\n"


async def test_a_result_replaces_its_earlier_version_whole_and_tasks_keep_each_others(pool):
    folder = pool.bed.workdir()
    pool.shell(f"cd {folder}; mkdir sub; echo old >sub/model; ln sub/model other-name")
    line = "mkdir sub ../work; echo new >sub/model; echo $QDECK_TASK_ID >out; echo data >../work/f; ln -s ../work to"
    tasks = await pool.submit(line, array="1-2", workdir=str(folder))
    for task in tasks:
        await pool.output(task)
    # A write in place would have shown under the file's other name.
    assert [(folder / name).read_text() for name in ("sub/model", "other-name", "to/f")] == ["new\n", "old\n", "data\n"]
    assert sorted(path.read_text() for path in folder.glob("out*")) == ["1\n", "2\n"]
    assert not list(folder.rglob(".qdeck-part*"))


async def test_inputs_that_htcondor_brings_reach_the_command_even_if_hidden(pool):
    elsewhere = pool.bed.workdir()
    pool.shell(f"cd {elsewhere}; echo one >plain; echo two >.hidden")
    directive = f"transfer_input_files = {elsewhere}/plain, {elsewhere}/.hidden"
    assert await pool.output(await pool.submit("cat plain .hidden", directives=[directive])) == "one\ntwo\n"


def ending_together(folder, count):
    return f"mktemp {folder}/here-XXXXXX; until [ $(ls {folder}/here-* | wc -l) = {count} ]; do sleep 0.1; done"


def versions(folder, pattern):
    return sorted(path.read_text() for path in folder.glob(pattern))


async def test_tasks_that_end_together_keep_each_others_files_however_many(pool):
    folder = pool.bed.workdir()
    many = 'for i in $(seq 150); do echo $QDECK_TASK_ID >"o/own $QDECK_TASK_ID $i"; done'
    alike = 'echo $QDECK_TASK_ID | tee "o/p/the model" >summary; echo alike >o/same'
    line = f"mkdir -p o/p; {many}; {alike}; {ending_together(folder, 2)}"
    for task in await pool.submit(line, array="1-2", workdir=str(folder)):
        await pool.output(task)
    assert versions(folder, "o/p/the model*") == versions(folder, "summary*") == ["1\n", "2\n"]
    assert (folder / "o/p/the model").exists() and (folder / "summary").exists()
    assert versions(folder, "o/same*") == ["alike\n"]
    assert versions(folder, "o/own*") == ["1\n"] * 150 + ["2\n"] * 150


@pytest.mark.parametrize("is_by_turns", [True, False])
async def test_a_long_name_or_a_folder_in_the_way_costs_no_task_its_file(pool, is_by_turns):
    folder, long = pool.bed.workdir(), "é" * 120
    line = f"n=$QDECK_TASK_ID; mkdir only-$n; echo $n | tee {long} only-$n/inside >only-$((3 - n))"
    keys = {"throttle": 1} if is_by_turns else {}
    ending = "true" if is_by_turns else ending_together(folder, 2)
    for task in await pool.submit(f"{line}; {ending}", array="1-2", workdir=str(folder), **keys):
        await pool.output(task)
    own = [path for path in folder.rglob("*") if path.is_file() and re.search("only-|é|\\.(from|before)-", str(path))]
    assert sorted(path.read_text() for path in own) == ["1\n"] * 3 + ["2\n"] * 3


async def test_jobs_that_end_together_in_one_folder_keep_each_others_files(pool):
    folder = pool.bed.workdir()
    line = f"mkdir o; echo $0 | tee o/model >summary; {ending_together(folder, 2)}"
    for job in [await pool.submit(line.replace("$0", word), workdir=str(folder)) for word in "ab"]:
        await pool.output(job)
    assert versions(folder, "o/model*") == versions(folder, "summary*") == ["a\n", "b\n"]


async def test_an_archive_of_the_first_release_is_resumed(pool):
    folder, line = pool.bed.workdir(), "cat state; false"
    keys = {"workdir": str(folder), "scratch": {"checkpoint": ["state"]}}
    archive = f"{store_name(spec_of(pool.folder, line, **keys))}.1.tar"
    pool.shell(
        f"cd {folder}; mkdir qdeck-checkpoints current; echo 41 >current/state; echo 1 >serial;"
        f" tar -cf {archive} current serial; rm -r current serial"
    )
    for _ in range(2):
        job = await pool.outcome(await pool.submit(line, **keys))
        assert await pool.log(job) == "41\n"
        assert f"resumed {archive}\n" in Path(folder, ".qdeck/records", job.tag).read_text()


async def test_what_a_description_sets_out_of_sight_is_not_lost(pool):
    start = "executable = /bin/true\nshould_transfer_files = YES\nhold = true\n"
    (pool.folder / "shared.inc").write_text("environment = A=1\n")
    with pytest.raises(Refused, match="included file sets the environment"):
        await pool.submit(native=f"{start}include : shared.inc\nqueue\n", env={"B": "2"})

    job = await pool.submit(native=f"{start}allowed_job_duration = 60\nlog = mine.log\nqueue\n")
    await pool.backend.resize(job, Resize(time=600))
    assert pool.shell(f"condor_q {job.id} -af AllowedJobDuration UserLog") == f"600 {job.workdir}/mine.log"
