"""What is sent for a job: options, directives and the script."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.slurm import plan as planning
from qdeck_backends.slurm.directives import amend, read_directives
from qdeck_backends.slurm.script import preamble
from qdeck_backends.slurm.site import Site
from qdeck_store.config.loading import ClusterConfig
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec, Parallel, Staging
from qdeck_store.text.units import GIB

CONFIG = ClusterConfig("hpc", "slurm")
SITE = Site({"ClusterName": "bed"}, {})


def planned(directives, /, **keys):
    program = {"command": ("true",)} if directives is None else {"native": f"#!/bin/sh\n#SBATCH {directives}\ntrue\n"}
    submission = planning.build(JobSpec(**program, **keys), "tag", "/job", "true\n", CONFIG, SITE).payload
    flags = dict(word[2:].partition("=")[::2] for word in submission.command.argv[1:])
    return read_directives(submission.script) | flags


@pytest.mark.parametrize(
    ("directives", "keys", "expected"),
    [
        (None, {"slots": 4, "memory": GIB}, {"nodes": "1", "ntasks": "1", "cpus-per-task": "4", "mem": "1024M"}),
        (None, {"slots": 3, "memory": GIB, "parallel": Parallel.MPI}, {"nodes": None, "mem-per-cpu": "342M"}),
        (None, {"slots": 6, "nodes": 3, "parallel": Parallel.SHARDS}, {"ntasks": "3", "cpus-per-task": "2"}),
        (None, {"time": 61, "after": ("7", "8_2")}, {"time": "2", "dependency": "afterok:7:8_2"}),
        (None, {"time": 600, "scratch": Staging()}, {"signal": "B:USR1@60", "requeue": "", "open-mode": "append"}),
        (None, {"directives": ("-o mine.log",)}, {"output": "mine.log", "error": None}),
        ("-p gpu", {}, {"partition": "gpu", "nodes": None, "output": None}),
        ("-n 4 -c 2", {"slots": 12}, {"ntasks": "6", "cpus-per-task": "2"}),
        ("-c 2", {"slots": 12}, {"ntasks": "1", "cpus-per-task": "12"}),
        ("-N 2 --ntasks-per-node=4", {"slots": 4}, {"nodes": "2", "ntasks": "4", "ntasks-per-node": None}),
        ("-N 2 --mem-per-cpu 1G", {"memory": GIB}, {"mem": "512M", "mem-per-cpu": None}),
        ("--gres=tmp:5,gpu:a100:4 -G 4", {"gpus": 1}, {"gres": "tmp:5,gpu:a100:1", "gpus": None}),
        ("--gpus-per-node=a100:1", {"gpus": 2}, {"gpus-per-node": "a100:2", "gres": None}),
        ("--gres=gpu:3090:1", {"gpus": 2}, {"gres": "gpu:3090:2"}),
        ("--gres gpu:v100", {"gpus": 2}, {"gres": "gpu:v100:2"}),
        ("--gpus-per-task=a100:1", {"gpus": 2}, {"gres": "gpu:a100:2", "gpus-per-task": None}),
        ("-G 1g.5gb:3", {"gpus": 2}, {"gres": "gpu:1g.5gb:2", "gpus": None}),
        ("--gres=gpu:3090:1", {"gpus": 2, "gpu_type": "a100"}, {"gres": "gpu:a100:2"}),
        ("--gres=gpu:4", {"gpus": 2}, {"gres": "gpu:2"}),
        ("-G 2 --mem-per-gpu=1G", {"gpus": 0}, {"gres": "none", "gpus": None, "mem-per-gpu": None}),
        (None, {"disk": 2 * GIB, "nodes": 2}, {"tmp": "1024M"}),
        ("--mem-per-cpu=1G", {"directives": ("--mem=3G",)}, {"mem": "3G", "mem-per-cpu": None}),
        ("-a 1-9%4", {"throttle": 2}, {"array": "1-9%2"}),
        ("-a 1-9%4", {"array": "3"}, {"array": "3%4"}),
        ("-d singleton", {"after": ("7",)}, {"dependency": "singleton,afterok:7"}),
        ("-D /elsewhere", {}, {"chdir": "/elsewhere"}),
    ],
)
def test_options(directives, keys, expected):
    options = planned(directives, **keys)
    assert {name: options.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("directives", "keys", "words"),
    [
        (None, {"slots": 5, "nodes": 2, "parallel": Parallel.SHARDS}, "slots"),
        (None, {"directives": ("--nice\nrm x",)}, "directives"),
        ("-n 2 -c 2", {"slots": 5}, "slots"),
        ("-N 2-4", {"memory": GIB}, "memory"),
        ("-t 5", {"throttle": 2}, "throttle"),
        ("--gres=gpu:a100:1,gpu:3090:1", {"gpus": 2}, "name a type"),
        ("-M other", {}, "--clusters"),
        ("-t 5", {"scratch": Staging(copy_out=("result",))}, "scratch: an sbatch script"),
        ("-t 5", {"nodes": 2, "parallel": Parallel.SHARDS}, "parallel: an sbatch script"),
        ("-t 5", {"parallel": Parallel.MPI, "options": {"mpiexec": "mpirun"}}, "mpiexec: an sbatch script"),
    ],
)
def test_what_cannot_be_honoured_is_named(directives, keys, words):
    with pytest.raises(UsageError, match=words):
        planned(directives, **keys)


@pytest.mark.parametrize(("shell", "sees"), [("/bin/sh", True), ("/usr/bin/env bash", True), ("/bin/tcsh", False)])
def test_a_native_shell_script_in_an_array_gets_its_task_id(shell, sees):
    spec = JobSpec(native=f"#!{shell}\n#SBATCH -t 5\necho $QDECK_TASK_ID\n", array="1-9")
    script = planning.build(spec, "tag", "/job", "", CONFIG, SITE).payload.script
    assert read_directives(script) == {"time": "5"}
    assert subprocess.check_output(["/bin/sh", "-c", script], env={"SLURM_ARRAY_TASK_ID": "7"}) == b"7" * sees + b"\n"


def test_another_schedulers_file_is_refused_unless_it_has_slurms_directives_too():
    def plan(text):
        return planning.build(JobSpec(native=text), "tag", "/job", "", CONFIG, SITE)

    assert plan("#!/bin/sh\n#$ -cwd\n#SBATCH -t 5\n") and plan("#!/bin/sh\n#$HOME\nqsub <<END\n#$ -cwd\nEND\n")
    for text, words in (("#!/bin/sh\n\n#$ -t 1-9\ntrue\n", r"#\$ lines"), ("executable = a\nqueue 9\n", "HTCondor")):
        with pytest.raises(UsageError, match=words):
            plan(text)


def test_a_whole_option_is_not_taken_for_the_start_of_a_longer_one():
    assert read_directives("#SBATCH --extra=note --extra-node=2:4") == {"extra": "note", "extra-node-info": "2:4"}


def test_directives_end_at_the_first_command():
    script = "#!/bin/sh\n\n# note\n#SBATCH -J a --hold # -p x\n##SBATCH -t 1\ntrue\n#SBATCH -n 2\n"
    assert read_directives(script) == {"job-name": "a", "hold": ""}
    assert amend(script, drop=["hold"], add=["#SBATCH --nice"]) == (
        "#!/bin/sh\n\n# note\n#SBATCH -J a\n##SBATCH -t 1\n#SBATCH --nice\ntrue\n#SBATCH -n 2\n"
    )


@given(st.text(st.characters(exclude_characters="\n"), min_size=1))
def test_dropping_an_option_leaves_a_quoted_neighbour_whole(comment):
    script = f"#SBATCH --wait --comment={shlex.quote(comment)} -t 5"
    assert read_directives(amend(script, drop=["wait"])) == {"comment": comment, "time": "5"}


@given(st.text())
def test_a_script_that_needs_no_change_gets_none(text):
    assert amend(f"#SBATCH {text}") == f"#SBATCH {text}"


def test_tasks_are_recounted_from_their_layout():
    script = f"SLURM_TASKS_PER_NODE='12(x3),1,2(x10)'\n{preamble(is_array=False)}echo $SLURM_NTASKS"
    assert subprocess.check_output(["sh", "-c", script]) == b"57\n"
