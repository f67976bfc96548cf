"""An upload that breaks off at its last step, on real sshd."""

import pytest

from tests.faults.rigging import Shims

# It stops the upload, as a lost link would, just before a new file takes its name.
DIES_BEFORE_THE_LAST_MOVE = 'case "$*" in *.qdeck/incoming/*) exit 1 ;; esac; real "$@"'


@pytest.mark.clusters("slurm")
@pytest.mark.parametrize("has_hard_links", [True, False])
def test_the_old_file_keeps_its_name_until_the_new_one_takes_it(bed, qdeck, has_hard_links):
    shims, folder = Shims(bed), bed.workdir()
    qdeck.configure(hpc=bed.cluster("slurm", setup=f"{bed.cluster('slurm').get('setup', ':')}\n{shims.setup}"))
    (qdeck.cwd / "data").write_text("old")
    qdeck.run("put", "data", f"hpc:{folder}/")
    (qdeck.cwd / "data").write_text("newer")
    with shims.replacing("ln", 'real "$@"' if has_hard_links else "exit 1"):
        with shims.replacing("mv", DIES_BEFORE_THE_LAST_MOVE):
            qdeck.run("put", "--overwrite", "data", f"hpc:{folder}/", status=1)
        assert (folder / "data").read_text() == "old"
        qdeck.run("put", "--overwrite", "data", f"hpc:{folder}/")
    assert (folder / "data").read_text() == "newer"
