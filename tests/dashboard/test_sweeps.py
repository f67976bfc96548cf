"""A sweep's parameters in the table, and its results on a page."""

import re

from qdeck import tabulating
from qdeck.result_rows import ResultFields


def add_sweep(site):
    uid = site.job(1, "succeeded", tasks={"succeeded": 3}, tag="qdeck-1")
    for number, rate in enumerate(["0.1", "1e-3", "[b]x"], 1):
        params = {"lr": rate, "seed": "007"}
        site.job(f"1_{number}", "succeeded", parent_uid=uid, task_id=str(number), params=params, tag="qdeck-1")


async def test_parameters_are_columns_while_a_sweep_is_unfolded(site, dashboard):
    add_sweep(site)
    async with dashboard(size=(80, 24)) as user:
        await user.sees("job-1")
        user.press("enter")
        await user.until(
            lambda: re.search(r"NAME +lr +seed +STATE.*1_2 +\S+ +1e-3 +007 .*\[b\]x", user.text, re.DOTALL)
        )
        user.press("enter")
        await user.until(lambda: re.search("NAME +STATE", user.text))


async def test_results_can_be_sorted_by_any_column(site, dashboard, monkeypatch):
    def results(session, job):
        losses = [{"loss": 10}, {"loss": float("nan")}, {"loss": 9.5}]
        facts = {"ref": job.ref, "state": job.state, "elapsed": 60, "peak_memory": None}
        tasks = zip(session.reader.tasks(job.uid), losses, strict=True)
        return [ResultFields(task_id=task.task_label, params=task.params, values=loss, **facts) for task, loss in tasks]

    monkeypatch.setattr(tabulating, "results", results)
    add_sweep(site)
    async with dashboard(size=(80, 24)) as user:
        await user.sees("job-1")
        user.press("T")
        await user.sees("Results of hpc:1")
        user.press(*["right"] * 6, "s")
        await user.until(lambda: re.search(r"loss↑.* 9\.5 .* 10 .* nan ", user.text, re.DOTALL))
        user.press("s")
        await user.until(lambda: re.search(r"loss↓.* 10 .* 9\.5 .* nan ", user.text, re.DOTALL))


async def test_the_key_bar_says_whether_enter_unfolds_or_folds(site, dashboard):
    add_sweep(site)
    async with dashboard() as user:
        await user.sees("enter Unfold")
        user.press("enter")
        await user.sees("enter Fold", "1_3")
        user.press("enter")
        await user.sees("enter Unfold")
