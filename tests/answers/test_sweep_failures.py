"""What `why` says that a sweep's failures share."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck.explaining import stored_causes, summary
from qdeck_store.insight.shared_values import SweepValues, value_words
from tests.dashboard.fakes import Site

GRID = [{"lr": lr, "seed": seed, "model": "big"} for lr, seed in product(("0.1", "0.01", "0.001"), "0123")]
OUT_OF_MEMORY = {"state": "failed", "cause": "out-of-memory"}


@pytest.fixture
def explained(tmp_path):
    site = Site(tmp_path)
    site.cluster()

    def explain(outcomes, rows=GRID):
        states = [outcomes.get(number, {"state": "succeeded"})["state"] for number in range(len(rows))]
        uid = site.job(7, "failed", tasks={state: states.count(state) for state in states})
        for number, params in enumerate(rows):
            facts = {"parent_uid": uid, "task_id": str(number + 100), "task_number": number, "params": params}
            site.job(f"7_{number + 100}", **facts, **outcomes.get(number, {"state": "succeeded"}))
        causes = stored_causes(site.reader, job := site.reader.job(uid))
        return summary(job, causes), causes.groups

    yield explain
    site.close()


def test_a_value_that_all_the_failures_share_is_named(explained):
    sentence, (group,) = explained(dict.fromkeys(range(8, 12), OUT_OF_MEMORY))
    assert sentence == "4 of 12 tasks failed: all 4 with lr=0.001 ran out of memory."
    assert (group.task_ids, group.examples) == ("8-11", ())


@pytest.mark.parametrize("other", [{"state": "succeeded"}, {"state": "running"}, {"state": "failed", "exit_code": 3}])
def test_all_is_said_only_if_every_such_task_failed_that_way(explained, other):
    sentence, groups = explained(dict.fromkeys(range(8, 11), OUT_OF_MEMORY) | {11: other})
    assert "all" not in sentence
    assert groups[0].examples == ("Task 8: lr=0.001 seed=0", "Task 9: lr=0.001 seed=1", "Task 10: lr=0.001 seed=2")


def test_pairs_come_after_single_values_and_the_rest_are_named(explained):
    rows = [dict(zip("abc", values, strict=True)) for values in product("xyz", "123", "pq")]
    sentence, (group,) = explained({at: {"state": "failed", "exit_code": 2} for at in [*range(6), 8, 9, 17]}, rows)
    assert sentence == (
        "9 of 18 tasks failed: all 6 with a=x ended with exit code 2; both with a=y and b=2 ended with exit code 2."
    )
    assert group.examples == ("Task 17: a=z b=3 c=q",)


def test_no_value_is_blamed_when_every_task_failed(explained):
    assert explained(dict.fromkeys(range(12), OUT_OF_MEMORY))[0] == "12 of 12 tasks failed: all 12 ran out of memory."


def test_values_stay_readable():
    assert value_words({"a": "", "b": "x y", "c": "1" * 30 + "2" * 30}) == f"a='' b='x y' c='{'1' * 20}…{'2' * 20}'"


@given(st.lists(st.tuples(st.fixed_dictionaries(dict.fromkeys("abc", st.sampled_from("123"))), st.booleans())))
def test_every_pattern_is_true_and_no_failure_is_dropped(tasks):
    failed = [params for params, has_failed in tasks if has_failed]
    patterns, left = SweepValues([params for params, _ in tasks]).patterns(failed)
    for values, size in patterns:
        assert [has_failed for params, has_failed in tasks if values.items() <= params.items()] == [True] * size
    uncovered = [at for at, each in enumerate(failed) if not any(p.values.items() <= each.items() for p in patterns)]
    assert left == uncovered


def test_why_on_a_real_sweep_and_on_one_of_its_tasks(qdeck):
    grid = ["--grid", "lr=0.1,0.001", "--grid", "seed=0..1"]
    ref = qdeck.submit("local", *grid, "--", "test", "{lr}", "=", "0.1")
    qdeck.run("wait", ref, status=1)
    answer = qdeck.json("why", ref)
    assert answer["summary"] == "2 of 4 tasks failed: both with lr=0.001 ended with exit code 1."
    last = answer["failures"][0]["task_ids"][-1]
    assert qdeck.json("why", f"{ref}_{last}")["details"] == ["Its values are lr=0.001 seed=1."]
