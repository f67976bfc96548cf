"""What docs/reference/job-files.md shows and lists."""

import re
from pathlib import Path

from qdeck_store.jobfile.building import read_job_file

ROOT = Path(__file__).parents[3]
MANUAL = (ROOT / "docs/reference/job-files.md").read_text()


def test_the_manuals_job_file_runs(qdeck):
    (text,) = re.findall(r"```toml\n(.*?)```", MANUAL, re.DOTALL)
    (job := qdeck.cwd / "pi.toml").write_text(text + '[clusters.locl]\nname = "misspelt"\n')
    (qdeck.cwd / "data").mkdir()
    (program := qdeck.cwd / "calcpi").write_text('#!/bin/sh\ncd data && echo "$1" >"../result-$QDECK_TASK_ID.txt"\n')
    program.chmod(0o755)
    assert read_job_file(job).spec_for("hpc", {}).queue == "short"

    submitted = qdeck.run("submit", "-c", "local", "--array", "50", "--memory", "200M", job)
    assert re.search(r"\[clusters.locl] is not used.*did you mean 'local'", submitted.stderr)
    qdeck.run("wait", ref := submitted.stdout.strip())
    (fetched,) = qdeck.run("fetch", ref, "result-*.txt").stdout.split()
    assert (qdeck.cwd / fetched).read_text() == "1000000000\n"


def test_every_example_is_listed():
    listed = re.findall(r"\.\./examples/jobs/(\w+)/job.toml", MANUAL)
    assert sorted(listed) == sorted(path.name for path in (ROOT / "examples/jobs").iterdir())
