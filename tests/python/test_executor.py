"""`qdeck.Executor`, with a real daemon. The project is the folder that the tests run in."""

import concurrent.futures
import os
import re
import subprocess
import sys
import threading
import traceback
from pathlib import Path

import cloudpickle
import pytest

import qdeck as api
from qdeck.executor import batch, worker

pytestmark = [pytest.mark.xdist_group("python"), pytest.mark.usefixtures("home")]

MANUAL = (Path(__file__).parents[2] / "docs/guides/executor.md").read_text()


@pytest.fixture(scope="module", autouse=True)
def functions_go_by_value():
    """As those of a script or a notebook do."""
    cloudpickle.register_pickle_by_value(sys.modules[__name__])
    yield
    cloudpickle.unregister_pickle_by_value(sys.modules[__name__])


def wait_at(gate):
    import time

    while not os.path.exists(gate):
        time.sleep(0.05)
    return "passed"


def run_script(home, folder, text):
    (folder / "main.py").write_text(text)
    done = subprocess.run([sys.executable, "-B", "main.py"], cwd=folder, env=home.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_script_in_a_subfolder_sends_its_own_functions_and_classes_and_leaves_no_litter(home):
    (folder := home.root / "project" / "sub dir").mkdir(parents=True)
    (folder.parent / "qdeck.toml").write_text('results = "out"\n[env]\nWHO = "me"\n')
    (folder / "helper.py").write_text("def where(): return __file__\n")
    (folder / "input").write_text("7")
    script = """
import dataclasses, os, helper, qdeck
@dataclasses.dataclass
class Answer:
    value: int
    who: str
    file: str
def solve(factor):
    return Answer(factor * int(open("input").read()), os.environ["WHO"], helper.where())
def show(answer):
    print(type(answer) is Answer, answer.value, answer.who, answer.file)
qdeck.Executor().submit(solve, factor=6).add_done_callback(lambda future: show(future.result()))
"""
    printed = run_script(home, folder, script)
    assert re.fullmatch(r"True 42 me .*/qdeck-jobs/solve-[^/]+/sub dir/helper.py\n", printed)
    assert {path.name for path in folder.parent.rglob("*")} == {
        "qdeck.toml",
        "sub dir",
        "helper.py",
        "input",
        "main.py",
    }
    assert [each.kept for each in api.clean(dry_run=True) if "solve-" in each.path] == [None]


def test_map_makes_one_array_of_chunks_and_keeps_order():
    offset = 100
    with api.Executor(name="chunks") as pool:
        values = pool.map(lambda a, b: a * b + offset, range(5), range(10, 20), chunksize=2)
        assert list(values) == [100, 111, 124, 139, 156]
        assert list(pool.map(abs, [])) == []
    assert [job.tasks for job in api.jobs("name=chunks")] == [{"succeeded": 3}]
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(abs, 1)


def test_each_way_to_fail_gives_its_own_error(monkeypatch):
    class Odd(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def fail(how):
        if how == "odd":
            raise Odd(1, 2)
        if how == "crash":
            print("last words", file=sys.stderr, flush=True)
            os.kill(os.getpid(), 9)
        if how == "quit":
            os._exit(0)
        return threading.Lock() if how == "lock" else {}[how]

    monkeypatch.setattr(batch, "_FILE_SERVER_LAG", 0)
    with api.Executor() as pool:
        futures = {pool.submit(fail, how): how for how in ("key", "odd", "crash", "quit", "lock")}
        errors = {futures[each]: each.exception() for each in concurrent.futures.as_completed(futures)}
    assert repr(errors["key"]) == "KeyError('key')"
    assert re.search(r"In hpc:\d.*Traceback.*in fail\n", "".join(traceback.format_exception(errors["key"])), re.DOTALL)
    assert "cannot pickle" in str(errors["lock"])
    assert [type(errors[how]) for how in ("odd", "crash", "quit")] == [api.CallFailed] * 3
    assert "Odd: 1 and 2" in str(errors["odd"])
    assert re.search(r"signal 9.*last words", str(errors["crash"]), re.DOTALL)
    assert "the file with its value can't be read" in str(errors["quit"])
    assert api.job(next(iter(futures)).ref).state == "failed"


def test_another_version_of_python_is_named(monkeypatch):
    monkeypatch.setattr(worker, "python_version", lambda: "cpython 3.99")
    with api.Executor() as pool, pytest.raises(api.CallFailed, match=r"has cpython 3\.\d+ \(/.*runs on cpython 3\.99"):
        pool.submit(abs, 1).result()


def test_only_calls_that_wait_can_be_cancelled(home, wait_until):
    gate = home.root / "gate"
    pool = api.Executor(slots=8)
    try:
        first, second, third = (pool.submit(wait_at, gate) for _ in range(3))
        wait_until(first.running)
        assert (first.cancel(), second.cancel(), second.cancel()) == (False, True, True)
        assert concurrent.futures.wait([second]).done == {second}
        pool.shutdown(wait=False, cancel_futures=True)
        assert (first.done(), third.cancelled()) == (False, True)
        assert [api.job(each.ref).state for each in (first, second, third)] == ["running", "cancelled", "cancelled"]
    finally:
        gate.touch()
    pool.shutdown()
    assert first.result(0) == "passed"


def test_a_timeout_cancels_the_rest_of_a_map_and_a_kill_from_outside_is_an_error():
    with api.Executor(hold=True, name="held") as pool:
        with pytest.raises(TimeoutError):
            next(pool.map(abs, [1, 2], timeout=0))
        assert [job.tasks for job in api.jobs("name=held")] == [{"cancelled": 2}]
        api.kill((future := pool.submit(abs, 1)).ref)
        with pytest.raises(api.CallFailed, match="was killed"):
            future.result()


def test_what_cant_work_is_refused_at_once():
    with pytest.raises(api.UsageError, match="takes no `array`"):
        api.Executor(array="1-3")
    with pytest.raises(api.UsageError, match="did you mean 'memory'"):
        api.Executor(memmory="1G").submit(abs, 1)
    with pytest.raises(api.UsageError, match="An argument can't be sent"):
        api.Executor().submit(abs, threading.Lock())
    with pytest.raises(ValueError, match="chunksize"):
        api.Executor().map(abs, [1], chunksize=0)


@pytest.mark.long
@pytest.mark.parametrize(
    "keys", [{"pack": 2}, {"scratch": {}}, {"scratch": {"copy_out": ["*.txt"]}}, {"workdir": "work"}], ids=str
)
def test_other_keys_of_a_job_work(home, keys):
    (folder := home.root / "keys" / "sub").mkdir(parents=True, exist_ok=True)
    (folder.parent / "qdeck.toml").touch()
    script = f"import qdeck\nwith qdeck.Executor(**{keys}) as pool: print(list(pool.map(abs, [-1, -2, -3])))"
    assert run_script(home, folder, script) == "[1, 2, 3]\n"
    assert list(folder.parent.rglob("qdeck-calls-*")) == []


@pytest.mark.long
def test_the_manuals_examples_run(home):
    (folder := home.root / "manual").mkdir()
    printed = run_script(home, folder, "\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)))
    assert "[0, 1, 4, 9" in printed
    assert "ZeroDivisionError" in printed
