"""Ranges of tasks, checked against plain sets of numbers."""

from itertools import chain

from hypothesis import given
from hypothesis import strategies as st

from qdeck_store import ranges
from qdeck_store.jobfile.task_ranges import overlap, tidied, without
from qdeck_store.ranges import IdSet, Tasks
from qdeck_store.records import Job
from qdeck_store.states import State

runs = st.builds(
    lambda first, size, step: range(first, first + size * step, step),
    st.integers(0, 30),
    st.integers(1, 30),
    st.sampled_from([1, 1, 2, 3, 4, 6, 11]),
)


def flat(some_runs):
    return sorted(chain.from_iterable(some_runs))


def as_row(numbers):
    """Its task ids are ten times the numbers in its ids."""
    labels = f"{numbers[0] * 10}-{numbers[-1] * 10}:{numbers.step * 10}"
    row = Job(Tasks("7_", numbers).id, State.PENDING, parent_id="7", task_id=labels, task_count=len(numbers))
    return row._replace(stdout=f"out.{ranges.place_for_number(3)}")


def tasks(jobs):
    return sorted((task.id, task.task_id, task.stdout) for task in ranges.each_task(jobs))


def expected(numbers):
    return sorted((f"7_{number}", str(number * 10), f"out.{number:03}") for number in numbers)


@given(runs, st.lists(runs, max_size=4))
def test_runs_are_intersected_subtracted_and_joined_as_sets_are(run, others):
    for other in others:
        assert list(overlap(run, other)) == sorted(set(run) & set(other))
    assert flat(without(run, others)) == sorted(set(run).difference(*others))
    assert flat(tidied([run, *others])) == sorted(set(run).union(*others))


@given(runs.filter(lambda run: len(run) > 1), st.lists(runs, max_size=4))
def test_a_range_is_divided_with_every_task_in_one_piece(run, others):
    row, ids = as_row(run), IdSet(Tasks("7_", other).id for other in others)
    named = set().union(*others)
    assert tasks(ids.within([row])) == expected(set(run) & named)
    assert tasks(ids.outside([row])) == expected(set(run) - named)
    assert (ids.meets(row.id), ids.covers(row.id)) == (bool(set(run) & named), set(run) <= named)
    pieces = ids.cut(row)
    assert tasks(pieces) == expected(run)
    assert ranges.count_tasks(pieces) == len(run)
    for own in (set(ranges.numbers_of(each)) for each in pieces):
        assert all(own <= set(other) or own.isdisjoint(other) for other in others)


@given(st.lists(runs, max_size=3).map(tidied), st.lists(runs, max_size=3))
def test_numbers_that_stand_for_other_task_ids_keep_them(numbers, labels):
    meant = dict(enumerate(chain.from_iterable(labels), 1))
    rows = ranges.task_rows("7.", *ranges.labelled(numbers, labels, 1))
    assert sorted(rows) == sorted((f"7.{each}", str(meant.get(each, each)), None) for each in flat(numbers))


def test_a_long_list_of_tasks_is_a_row_for_each_run():
    listed = tidied([range(3, 4), *(range(each, each + 1) for each in range(10, 21, 2)), range(100, 4_000_001)])
    assert list(ranges.task_rows("7_", listed)) == [
        ("7_3", "3", None),
        ("7_10", "10", None),
        ("7_[12-20:2]", "12-20:2", 5),
        ("7_[100-4000000]", "100-4000000", 3_999_901),
    ]
