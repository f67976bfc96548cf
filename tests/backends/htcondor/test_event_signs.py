"""What an event log tells of jobs that are still in the queue."""

import calendar

import pytest
from hypothesis import given
from hypothesis import strategies as st

from qdeck_backends.htcondor.event_signs import signs_in_events
from qdeck_backends.htcondor.handle import Handle, to_extra
from qdeck_backends.interface.traces import Sign
from qdeck_store.records import Job
from qdeck_store.states import State

NOW = calendar.timegm((2026, 3, 4, 10, 20, 30))
JOBS = [Job("12", State.PENDING), Job("13.1", State.PENDING, parent_id="13")]


def event(code, words, *lines, job="012.000", at="2026-03-04 10:20:25"):
    return "".join([f"{code:03} ({job}.000) {at} {words}\n", *(f"\t{line}\n" for line in lines), "...\n"]).encode()


def terminated(code, **keys):
    return event(5, "Job terminated.", f"(1) Normal termination (return value {code})", "0  -  Run Bytes", **keys)


SUBMITTED = event(0, "Job submitted from host: <10.0.0.1:9618>")
STARTED = event(1, "Job executing on host: <10.0.0.2:9618>", "SlotName: slot1_1@ht1", at="2026-03-04 10:20:00")
REQUEUED = event(
    4, "Job was evicted.", "(0) Job terminated and was requeued", "(1) Normal termination (return value 0)"
)


@pytest.mark.parametrize(
    ("log", "sign"),
    [
        (SUBMITTED + STARTED + event(6, "Image size of job updated: 5"), Sign(NOW - 30)),
        (STARTED + terminated(3), Sign(NOW - 30, NOW - 5, 3)),
        (terminated(0, at="03/04 16:05:25"), Sign(None, NOW - 5, 0)),
        (event(5, "Job terminated.", "(0) Abnormal termination (signal 9)"), Sign(None, NOW - 5)),
        (STARTED + REQUEUED, Sign(step=NOW - 5)),
        (STARTED + event(12, "Job was held.", "Transfer output files failure"), Sign(step=NOW - 5)),
        (terminated(0) + SUBMITTED, None),
        (terminated(0, job="013.000") + terminated(0, job="112.000"), None),
        (terminated(0)[:-4], None),
    ],
)
def test_only_a_whole_last_event_of_this_job_counts(log, sign):
    assert signs_in_events(log, JOBS, NOW) == ({"12": sign} if sign else {})


@pytest.mark.parametrize("code", [0, 3])
def test_a_job_with_its_own_code_for_success_is_left_to_the_schedd(code):
    job = JOBS[0]._replace(extra=to_extra(Handle(success_code=3)))
    assert signs_in_events(terminated(code), [job], NOW) == {"12": Sign(None, NOW - 5)}


@given(st.binary(max_size=200), st.integers(0, 300))
def test_a_log_that_is_cut_or_damaged_gives_no_other_exit_code(noise, cut):
    log = (STARTED + terminated(10, job="013.001"))[cut:] + b"\n" + noise
    assert {sign.exit_code for sign in signs_in_events(log, JOBS, NOW).values()} <= {None, 10}
