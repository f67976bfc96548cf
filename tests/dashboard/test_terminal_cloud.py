"""Cloud pools by keys, in a real terminal, on the stand-in for Azure Batch."""

import pytest

from tests.backends.azure_batch import driver
from tests.backends.azure_batch.standin import StandIn


@pytest.fixture
def cloud(qdeck):
    with StandIn(qdeck.root / "azure") as stand_in:
        qdeck.env |= driver.keys(stand_in)
        qdeck.configure(cloud=driver.table(stand_in))
        yield stand_in


def test_a_pool_is_created_resized_and_deleted(qdeck, cloud):
    def pools():
        return {pool["name"]: pool["nodes"] for pool in qdeck.json("pools")}

    terminal = qdeck.terminal(size=(80, 24))
    terminal.wait_for("● cloud")
    terminal.press("3")
    terminal.wait_for("n New")
    terminal.press("n")
    terminal.wait_for("Dedicated nodes")
    terminal.type("work\t\t\t1\r")
    terminal.wait_gone("Dedicated nodes")
    terminal.wait_for("cloud:work  steady")
    assert pools() == {"work": 1}

    terminal.type("r2\r")
    terminal.wait_for("Nodes      2 ")
    terminal.wait_for("cloud:work  steady")
    assert pools() == {"work": 2}

    terminal.press("x")
    terminal.wait_for("Delete pool?")
    terminal.press("y")
    terminal.wait_for("No pools")
    assert pools() == {}
