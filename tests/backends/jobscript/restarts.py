"""A check for each way of staging: on a file system, and in Azure's share."""


def check_restart_uploads(qdeck, cluster):
    names = ["data/result", "data/mended", "data/lost/deep"]
    for name in names:
        (qdeck.cwd / name).parent.mkdir(exist_ok=True)
        (qdeck.cwd / name).write_text("old\n")
    line = 'cat "$@"; grep -q new data/mended && exit; echo result >data/result; rm -r data/lost; exit 1'
    ref = qdeck.submit(cluster, "--upload", "data", "--", "sh", "-c", line, "sh", *names)
    qdeck.run("wait", ref, status=1)
    (qdeck.cwd / "data/mended").write_text("new\n")
    again = qdeck.run("restart", "--failed", "--yes", ref).stdout.strip()
    qdeck.run("wait", again)
    assert qdeck.run("logs", again).stdout.split() == ["result", "new", "old"]
