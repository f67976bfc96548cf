"""Reading and editing the config."""

import pytest

from qdeck_store.config import editing
from qdeck_store.config.alert_rules import Event
from qdeck_store.config.loading import load_config
from qdeck_store.errors import UsageError
from qdeck_store.text.safe import MAX_FILE_SIZE

CLEAN = """\
# My clusters
[clusters.brain]
scheduler = "gridengine"  # the old one
host = "brain"
scratch = ["/scratch"]
poll = "45s"

# The GPU machine
[clusters.hpc]
scheduler = "slurm"
idle_poll = "10s"

# Tell me
[[alerts]]
on = ["failed", "near-limit"]
command = "mail-me"
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "config.toml"


def load(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


def test_values_and_defaults(path):
    config = load(path, CLEAN)
    brain, hpc = config.clusters.values()
    assert (brain.scheduler, brain.host, brain.scratch, brain.poll) == ("gridengine", "brain", ("/scratch",), 45)
    assert (brain.idle_poll, brain.timeout, brain.users, brain.read_only) == (120, 60, "me", False)
    assert hpc.idle_poll == hpc.poll == 30
    assert config.alerts[0].on == {Event.FAILED, Event.NEAR_LIMIT}
    assert config.alerts[0].command == ("sh", "-c", "mail-me")


@pytest.mark.parametrize(
    "variant",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("My", "Zoë's").encode("latin-1"),
        CLEAN.replace(" ", "\xa0").encode("latin-1"),
        f"\ufeff{CLEAN}".encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("scheduler", "Scheduler").replace("idle_poll", "IDLE-POLL").replace("[clusters", "[Clusters"),
        CLEAN.replace("gridengine", "SGE").replace("slurm", " Slurm "),
        CLEAN.replace("gridengine", "Grid Engine").replace("near-limit", "Near Limit"),
        CLEAN.replace('["/scratch"]', '"/scratch"').replace('"45s"', "45"),
        CLEAN.replace("[[alerts]]", "[alerts]"),
        f"```toml\n{CLEAN}```\n",
        CLEAN.replace(" ", "\xa0").replace("\nhost", "\n\u200bhost"),
    ],
)
def test_a_file_as_people_save_it_reads_the_same(path, variant):
    assert load(path, variant) == load(path, CLEAN)


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (CLEAN.replace("gridengine", "gridengin"), r"\[clusters.brain\] scheduler: .*did you mean 'gridengine'"),
        (CLEAN.replace("/scratch", "/café").encode("latin-1"), "clusters.brain.scratch holds bytes that aren't UTF-8"),
        (CLEAN.replace('"45s"', "“45s”").encode("cp1252"), "line 6.*isn't UTF-8"),
        (CLEAN.encode("utf-16")[:-1], "UTF-16, but is damaged or cut short"),
        (CLEAN.replace('"45s"', "45s"), "line 6.*in straight quotes"),
        (CLEAN.replace('"45s"', '"1:30"'), "poll: .*ambiguous"),
        (CLEAN.replace('"45s"', "0"), "poll: must be at least"),
        (CLEAN.replace('host = "brain"', 'host = "-oProxyCommand=x"'), "is not a host"),
        (CLEAN.replace('host = "brain"', 'host = "a"\nHost = "b"'), "given twice"),
        (CLEAN.replace("clusters.hpc", 'clusters."a:b"'), "letters, digits"),
        (CLEAN.replace("clusters.hpc", "cluster.hpc"), "did you mean 'clusters'"),
        (CLEAN.replace('scheduler = "slurm"', ""), "scheduler is missing"),
        (CLEAN.replace('"failed"', '"faild"'), "did you mean 'failed'"),
        (CLEAN.replace('command = "mail-me"', ""), "say where it goes"),
        (CLEAN + 'clusters = ["hcp"]', "number 1: clusters: no cluster is named 'hcp'"),
        (CLEAN.replace("host =", "host:"), "line 4.*`key = value`"),
        ('a = "é' + '\\"' * 200_000, "Unterminated string"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("#" * (MAX_FILE_SIZE + 1), "larger than the limit"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_mistake_names_the_file_and_the_cause(path, content, complaint):
    with pytest.raises(UsageError, match=f"^{path}.*{complaint}"):
        load(path, content)


def test_edits_keep_comments(path):
    path.write_text(CLEAN)
    editing.add_clusters(path, {"new": {"scheduler": "local", "scratch": ("/tmp",), "host": None}})
    editing.remove_cluster(path, "brain")
    assert list(load_config(path).clusters) == ["hpc", "new"]
    assert "# The GPU machine\n[clusters.hpc]" in path.read_text()
    assert "# Tell me\n[[alerts]]" in path.read_text()
    assert "# My clusters" in path.read_text()


@pytest.mark.parametrize(
    "content",
    [
        'clusters = {a = {scheduler = "local"}}\n',
        'clusters.a.scheduler = "local"\n',
        "[clusters]\n[clusters.a]\nscheduler = 'local'",
        "[clusters.a]\nscheduler = 'local'\n[dashboard]\n[clusters.a.defaults]\ntime = '2h'",
    ],
)
def test_edits_work_however_the_tables_are_spelt(path, content):
    path.write_text(content)
    editing.add_clusters(path, {"b": {"scheduler": "slurm"}})
    assert list(load_config(path).clusters) == ["a", "b"]
    for values in ({"time": "1h", "account": "lab"}, {"time": None, "directives": ("-V",)}):
        editing.set_defaults(path, "a", values)
    assert editing.written_defaults(path, "a") == {"account": "lab", "directives": ["-V"]}
    editing.remove_cluster(path, "a")
    assert list(load_config(path).clusters) == ["b"]


def test_a_default_replaces_its_short_key_and_leaves_the_rest_alone(path):
    path.write_text(CLEAN.replace('poll = "45s"', 'Account = "old"\nqueue = "all.q"'))
    editing.set_defaults(path, "brain", {"account": "new"})
    editing.set_defaults(path, "brain", {"slots": 2})
    assert editing.written_defaults(path, "brain") == {"queue": "all.q", "account": "new", "slots": 2}
    assert "# The GPU machine\n[clusters.hpc]" in (before := path.read_text()) and "# the old one" in before
    with pytest.raises(UsageError, match="time"):
        editing.set_defaults(path, "brain", {"time": "5"})
    assert path.read_text() == before


def test_a_refused_edit_changes_nothing(path):
    path.write_text(CLEAN)
    for name, table in (("hpc", {"scheduler": "local"}), ("other", {"scheduler": "pbs"})):
        with pytest.raises(UsageError):
            editing.add_clusters(path, {name: table})
    assert path.read_text() == CLEAN


def test_pasted_spaces_part_words_only_where_they_are_not_quoted(path):
    setup = "module\xa0load sge\n```\nX='a\xa0b'"
    config = load(path, f'[clusters.a]\nscheduler\xa0= "local"\nqueue = "a\xa0b"\nsetup = """{setup}"""\n')
    assert (config.clusters["a"].queue, config.clusters["a"].setup) == ("a\xa0b", setup.replace("\xa0", " ", 1))


def test_removing_the_last_cluster_leaves_none_to_be_found(path):
    assert not load(path, 'keep_history = "1d"\n').lists_clusters
    for _ in range(2):
        editing.add_clusters(path, {"a": {"scheduler": "local"}})
        editing.remove_cluster(path, "a")
        assert (load_config(path).lists_clusters, load_config(path).clusters) == (True, {})


def test_a_cluster_that_an_alert_names_is_not_removed(path):
    path.write_text(CLEAN + 'clusters = ["hpc"]')
    with pytest.raises(UsageError, match="names hpc"):
        editing.remove_cluster(path, "hpc")


def test_editing_keeps_a_comment_that_is_not_utf_8_and_adds_no_such_value(path):
    comment = "# Zoë's clusters\n".encode("latin-1")
    path.write_bytes(comment + CLEAN.encode())
    editing.add_clusters(path, {"new": {"scheduler": "local"}})
    editing.save(path, editing.renamed(path, "new", "newer"))
    editing.remove_cluster(path, "newer")
    before = path.read_bytes()
    assert before.startswith(comment)
    with pytest.raises(UsageError, match=r"clusters\.odd\.job_root holds bytes that aren't UTF-8"):
        editing.add_clusters(path, {"odd": {"scheduler": "local", "job_root": "/caf\udce9"}})
    assert path.read_bytes() == before
