"""What is said when the login host can't build a job's Python environment."""

import pytest

from qdeck_backends.transport.base import Result
from qdeck_daemon.actions import venvs
from qdeck_store.errors import Refused
from qdeck_store.spec import JobSpec, VenvRecipe


@pytest.mark.parametrize("secret", ["s3cret", "s3cret\n", "first s3cret\nsecond s3cret"])
@pytest.mark.parametrize("stream", ["stdout", "stderr"])
async def test_a_failed_build_s_output_is_shown_without_the_job_s_secrets(rig, monkeypatch, secret, stream):
    async def run(_):
        output = f"The index refused {secret}".encode()
        return Result(1, output, b"") if stream == "stdout" else Result(1, b"", output)

    link, recipe = rig.worker.link, VenvRecipe(("requirements.txt",), root="/environments")
    monkeypatch.setattr(link.transport, "run", run)
    spec = JobSpec(command=("true",), venv="auto", venv_recipe=recipe, secrets={"KEY": secret})
    with pytest.raises(Refused, match="The index refused") as refusal:
        await venvs.build(link, spec, "/work", lambda _: None)
    assert "s3cret" not in str(refusal.value)
