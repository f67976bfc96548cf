"""The priority that a user types."""

import pytest

from qdeck_backends.batch.operations import read_priority
from qdeck_store.errors import UsageError


@pytest.mark.parametrize(("text", "priority"), [("-5", -5), ("+0", 0), ("-1023", -1023)])
def test_a_priority_in_range_is_read(text, priority):
    assert read_priority(text, -1023, 0, "Grid Engine") == priority


@pytest.mark.parametrize(
    "text", ["", "1", "-1024", "-+5", "1.5", "0" * 20 + "5", "9" * 5000], ids=lambda text: text[:25]
)
def test_any_other_priority_is_refused_with_the_range(text):
    with pytest.raises(UsageError, match="from -1,023 to 0"):
        read_priority(text, -1023, 0, "Grid Engine")
