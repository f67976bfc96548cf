"""The sh that watches files, on paths that could be taken for something else."""

import os
from contextlib import closing

from qdeck_backends.jobscript.file_watch import FileWatch, can_watch
from qdeck_backends.transport.factory import make_transport
from qdeck_store.config.loading import ClusterConfig

NAMES = ["*", " both ends ", "$(touch ran)", "`touch ran`", "back\\", "it's", "-n", "é\udcff", "5 total", "a\tb\r"]


async def test_any_name_is_only_a_name_and_only_plain_files_are_opened(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    sizes = {str(tmp_path / name): size for size, name in enumerate(NAMES)}
    for size, name in enumerate(NAMES):
        (tmp_path / name).write_bytes(b"x" * size)
    os.mkfifo(tmp_path / "pipe")
    paths = [*sizes, str(tmp_path / "pipe"), str(tmp_path), str(tmp_path / "no/such/file")]
    transport = make_transport(ClusterConfig("hpc", "slurm"))
    with closing(await FileWatch.start(transport)) as files:
        assert [await files.sizes(paths), await files.sizes(paths)] == [sizes, sizes]
        assert await files.ends(list(sizes), 4) == {path: b"x" * min(size, 4) for path, size in sizes.items()}
        assert await files.sizes(paths[-3:]) == {}
    await transport.close()
    assert not (tmp_path / "ran").exists()
    assert not any(map(can_watch, ["look", "/a\nlook", "/a\0", "/" + "a" * 5000]))
