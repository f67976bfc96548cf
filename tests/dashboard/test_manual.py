"""The example in docs/guides/dashboard.md."""

import re
import tomllib
from pathlib import Path

MANUAL = (Path(__file__).parents[2] / "docs/guides/dashboard.md").read_text()


async def test_its_settings_work(site, dashboard):
    site.job(1)
    site.job(2)
    (example,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    async with dashboard(**tomllib.loads(example)["dashboard"]) as user:
        user.press("j", "K")
        await user.sees("Kill hpc:1?")
