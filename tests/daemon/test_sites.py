"""A cluster's defaults, and the recipes in docs/guides/sites.md."""

import re
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pytest

from qdeck_backends.interface.defaults import probe_request, shell_with_defaults, with_defaults
from qdeck_store.config.loading import parse_cluster, parse_config
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.building import build_shell, build_spec
from qdeck_store.profile import Profile
from qdeck_store.spec import SHELL_KEYS, JobSpec
from qdeck_store.text.units import GIB

PAGE = (Path(__file__).parents[2] / "docs/guides/sites.md").read_text()
RECIPES = parse_config(tomllib.loads("".join(re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL))), Path()).clusters


def backend(config):
    """Its directives are NAME=VALUE, a line each."""

    def directed(spec):
        lines = [*(spec.native or "").splitlines(), *spec.directives]
        return {name.strip(): value for name, _, value in (line.partition("=") for line in lines)}

    return SimpleNamespace(
        config=config, profile=Profile(submit_keys=SHELL_KEYS, shell_keys=SHELL_KEYS), directed=directed
    )


def site(**defaults):
    return backend(parse_cluster("hpc", {"scheduler": "slurm", "defaults": defaults}, Path()))


def job(**keys):
    return build_spec({"command": "true"} | keys, Path(), {})


def request(spec):
    return {key: value for key in SHELL_KEYS if (value := getattr(spec, key))}


@pytest.mark.parametrize(
    ("recipe", "keys", "expected"),
    [
        ("hpc", {"time": "2h"}, {"account": "lab", "time": 7200}),
        ("strict", {}, {"account": "lab", "time": 3600, "memory": 2 * GIB, "requirements": "cpu"}),
        ("strict", {"queue": "whole"}, {"queue": "whole", "account": "lab", "time": 3600, "requirements": "cpu"}),
        (
            "strict",
            {"queue": "gpu", "gpus": 2, "unset": "memory,time"},
            {"queue": "gpu", "account": "lab-gpu", "requirements": "gpu", "gpus": 2, "gpu_type": "a100"},
        ),
        ("strict", {"unset": "all"}, {}),
        ("features", {"gpus": 1}, {"directives": ("--gpus-per-node=1",)}),
        ("features", {"gpus": "a100:2"}, {"directives": ("--gpus-per-node=2", "--constraint=a100")}),
        ("brain", {"gpus": 1}, {"time": 43200, "directives": ("-P neuro", "-l gpu_card=1")}),
        ("cern", {}, {"time": 3600, "directives": ('+JobFlavour = "microcentury"',)}),
        ("cern", {"time": "61m"}, {"time": 3660, "directives": ('+JobFlavour = "longlunch"',)}),
        (
            "ospool",
            {"time": "1d"},
            {
                "time": 86400,
                "disk": 2 * GIB,
                "directives": ('+ProjectName = "MyProject"', '+JobDurationCategory = "Long"'),
            },
        ),
        ("bands", {"time": "13h"}, {"time": 46800, "directives": ('+JobLength = "long"',)}),
    ],
)
def test_a_recipe_gives_jobs_and_shells_the_same_request(recipe, keys, expected):
    assert request(with_defaults(backend(RECIPES[recipe]), job(**keys))) == expected
    assert shell_with_defaults(backend(RECIPES[recipe]), build_shell(keys)).request() == expected


@pytest.mark.parametrize(
    ("recipe", "keys", "problem"),
    [
        ("cern", {"time": "8d"}, "more than the longest"),
        ("brain", {"gpus": "a100:1"}, "give only a number"),
        ("ospool", {"account": 'x"\nqueue 9'}, "not the name of an account"),
    ],
)
def test_what_the_sites_syntax_cannot_say_is_refused(recipe, keys, problem):
    with pytest.raises(UsageError, match=problem):
        with_defaults(backend(RECIPES[recipe]), job(**keys))


def test_a_scripts_directives_outrank_the_defaults():
    strict = with_defaults(backend(RECIPES["strict"]), JobSpec(native="queue=gpu\ntime=5\ngpus=v100:1"))
    assert request(strict) == {"account": "lab-gpu", "memory": 2 * GIB, "requirements": "gpu"}
    assert request(with_defaults(backend(RECIPES["cern"]), JobSpec(native='+JobFlavour = "nextweek"'))) == {}
    mail = site(directives=["--mail=all", "--nice=1", "time=5"])
    assert with_defaults(mail, JobSpec(native="--mail=none", time=60)).directives == ("--nice=1",)


def test_a_probe_has_what_the_site_demands_and_no_more():
    strict = backend(RECIPES["strict"])
    expected = {"queue": "gpu", "account": "lab-gpu", "requirements": "gpu", "time": 300, "memory": 1}
    assert probe_request(strict, "gpu", memory=1).request() == expected
    assert probe_request(strict, "whole", memory=1).memory is None
    assert probe_request(site(slots=8, gpus=1, time="1d")).request() == {"time": 300}


def test_a_default_for_another_kind_of_job_is_passed_over():
    hpc = site(
        throttle=4, slots=8, pe="smp", scratch={}, options={"mpiexec": "mpirun"}, hold=True, env={"A": 1, "B": 1}
    )
    plain = with_defaults(hpc, job(env={"B": 2}, hold=False))
    assert (plain.throttle, plain.slots, plain.pe, plain.options, plain.hold) == (None, 8, "smp", {}, False)
    assert (plain.env, plain.scratch is not None) == ({"A": "1", "B": "2"}, True)
    wide = with_defaults(hpc, job(array="1-9", nodes=2, parallel="mpi"))
    assert (wide.throttle, wide.slots, wide.pe, wide.scratch, wide.hold) == (4, None, None, None, True)
    assert wide.options == {"mpiexec": "mpirun"}


def test_the_short_keys_are_defaults_too():
    hpc = backend(parse_cluster("hpc", {"scheduler": "slurm", "queue": "short", "account": "lab"}, Path()))
    assert request(with_defaults(hpc, job(unset="account"))) == {"queue": "short"}


@pytest.mark.parametrize(
    ("defaults", "problem"),
    [
        ({"acount": "x"}, "defaults: unknown key 'acount'.*account"),
        ({"time": 60}, "defaults: time"),
        ({"command": "true"}, "can have no default"),
        ({"queues": {"gpu": {"unset": "mem"}}}, "queues.gpu: unset: there is no key 'mem'"),
        ({"syntax": {"memory": "-l m={memory}"}}, "Only time, account and gpus"),
        ({"syntax": {"time": "+Flavor"}}, "say where the value goes"),
        ({"syntax": {"gpus": "-l g={count}"}}, "there is no {count}"),
    ],
)
def test_a_mistake_in_the_defaults_is_named(defaults, problem):
    with pytest.raises(UsageError, match=problem):
        site(**defaults)
