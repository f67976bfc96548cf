"""docs/guides/dashboard.md keeps up with the program."""

import re
import tomllib
from pathlib import Path

from qdeck_tui.dashboard.catalogue import binding_ids
from qdeck_tui.dashboard.views.registry import TABS, view_class

MANUAL = (Path(__file__).parents[2] / "docs/guides/dashboard.md").read_text()


def test_it_names_every_key_and_column():
    assert [name for name in binding_ids() if f"`{name}`" not in MANUAL] == []
    for tab in TABS:
        assert f"`{' '.join(column.name for column in view_class(tab).COLUMNS)}`" in MANUAL


async def test_its_settings_work(site, dashboard):
    site.job(1)
    site.job(2)
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    async with dashboard(**tomllib.loads(example)["dashboard"]) as user:
        user.press("j", "K")
        await user.sees("Kill hpc:1?")
