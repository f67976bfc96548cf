"""The contract suite that every backend passes, and the tools that drive qdeck for it. Needs the `contract` extra."""

import pytest

pytest.register_assert_rewrite(*(f"{__name__}.{name}" for name in ("cluster", "command", "suite", "terminal")))

from qdeck_backends.testing.cluster import Cluster  # noqa: E402
from qdeck_backends.testing.command import Qdeck  # noqa: E402
from qdeck_backends.testing.suite import ContractSuite  # noqa: E402
from qdeck_backends.testing.target import EVERYWHERE, Target  # noqa: E402

__all__ = ["EVERYWHERE", "Cluster", "ContractSuite", "Qdeck", "Target"]
