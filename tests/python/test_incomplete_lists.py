"""Use cases that choose among all of a cluster's jobs, while only part of its first listing is stored."""

import pytest

from qdeck import controlling, listing, refs
from qdeck.session import Session
from qdeck_daemon.rpc import messages
from qdeck_store.errors import OutcomeUnknown, UsageError
from tests.dashboard.fakes import Site

REFUSAL = "Not every job on hpc has been listed yet"


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.cluster(health="connecting", polled_at=None)
    site.insert("meta", key="read:hpc", value="200")
    site.job(1, name="solve")
    yield site
    site.close()


@pytest.fixture
def notes():
    return []


@pytest.fixture
def session(site, notes):
    with Session(site.paths, note=notes.append, client=site.client) as session:
        yield session


def test_they_wait_for_the_rest_of_the_listing(site, session, notes):
    def finish(*_):
        site.job(2, name="solve")
        site.cluster()
        return {}

    site.client.answers[messages.Refresh] = finish
    with pytest.raises(UsageError, match="2 live jobs are named 'solve'"):
        refs.find_job(session, "solve")
    assert [job.id for job in listing.jobs(session).jobs] == ["1", "2"]
    assert notes == []


def test_a_listing_that_broke_off_is_not_taken_for_the_whole(site, session, notes):
    site.cluster(health="stale", error="The reply was cut short.", polled_at=None)
    for name in ("solve", "last"):
        with pytest.raises(OutcomeUnknown, match=REFUSAL):
            refs.find_job(session, name)
    with pytest.raises(OutcomeUnknown, match=REFUSAL):
        controlling.act_on_matches(session, "kill", "solve", None)
    assert site.client.asked(messages.Act) == []
    assert refs.find_job(session, "hpc:1").name == "solve"
    notes.clear()
    assert [job.id for job in listing.jobs(session).jobs] == ["1"]
    assert notes == ["The list of jobs on hpc is incomplete (stale): The reply was cut short."]
