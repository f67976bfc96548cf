"""Each test runs once for each target. A target's tests share one daemon, as a user's commands do."""

from contextlib import closing

import pytest

from tests.contract.cluster import Cluster
from tests.contract.targets import TARGETS
from tests.support.command import Qdeck
from tests.support.site import Site


def _parameter(target):
    mark = pytest.mark.clusters(target.service) if target.service else pytest.mark.xdist_group(target.name)
    return pytest.param(target, marks=mark, id=target.name)


@pytest.fixture(scope="package", params=[_parameter(target) for target in TARGETS])
def _configured(request):
    target, qdeck = request.param, Qdeck()
    bed = Site.current() if target.service else None
    with closing(qdeck), target.running(bed, qdeck) as table:
        qdeck.configure(**{target.name: table})
        yield Cluster(target, qdeck, bed)


@pytest.fixture
def cluster(_configured):
    yield _configured
    _configured.qdeck.kill_submitted()


@pytest.fixture
def qdeck(cluster):
    return cluster.qdeck
