"""Searching a log on its host gives what reading all of it would."""

import os
import re
import shutil
import signal
import subprocess
from random import Random
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from qdeck import log_patterns, log_search
from qdeck.log_reading import log_lines
from qdeck_backends.transfer import searching
from qdeck_backends.transport.base import Result
from qdeck_store.answers import LogChunk
from qdeck_store.text.units import MIB

LETTERS = [*"nNaAs .[\\^$'-\t", "ß", "ſ", "K", "k", "Σ", "ς", "İ", "█", "nan"]
CONTROLS = ["\r", "\r", "\0", "\x1d", "\x1b[31m", "\x1b[0m", "\x1b[K", "\x1b[1K", "\x1b[2K", "\x1b]0;a\x07", "\x9b1m"]
RARE = ["\b", "\x1b[2D", "\x1b[C", "\x1b[3G", "\x1b[E", "\x1b", "\x1b[", "\u202e", "\x7f", "\udcff", "\udcc3", "\x1b(B"]
ROWS = ["\x1b[A", "\x1b[2F", "\x1bM", "\x1b[B", "\x1b[J", "\x1b[s", "\x1b[u", "\x1b[٢A"]
seeds = st.integers(0, 2**32)


def log_of(chance, pieces, count):
    return "".join(chance.choices(pieces, k=count)).encode(errors="surrogateescape")


def text_in(chance, lines):
    """Something that one of these lines shows, in the other case."""
    line = chance.choice([line for line in lines if line] or ["nan"])
    start = chance.randrange(len(line))
    return line[start : start + chance.randint(1, 5)].swapcase()


class FileOnHost:
    """A log that the real script and grep search."""

    def __init__(self, path, data):
        path.write_bytes(data)
        self.path, self.data, self.bytes_moved = path, data, 0

    def read(self, offset, length):
        self.bytes_moved += len(data := self.data[offset : offset + length])
        return LogChunk(data, min(offset, len(self.data)), len(self.data))

    def search(self, search, report):
        async def run(command):
            done = subprocess.run(command.argv, capture_output=True)
            self.bytes_moved += len(done.stdout)
            return Result(done.returncode, done.stdout, done.stderr)

        with pytest.raises(StopIteration) as finished:
            searching.search_range(SimpleNamespace(run=run), str(self.path), search).send(None)
        assert finished.value.value.problem is None
        return finished.value.value


@pytest.fixture
def small_blocks(monkeypatch):
    """So that a short log has many seams."""
    monkeypatch.setattr(searching, "_READ_SIZE", 16)
    for name, value in {"BLOCK": 32, "_FIRST_BLOCKS": 2, "_MOST_FOUND": 150, "_NEAR": 8, "_OVERLAP": 48}.items():
        monkeypatch.setattr(log_search, name, value)


def matching(chunks, text):
    return [line for batch in log_lines(chunks, grep=text) for line in batch.lines]


def sifted(log, text):
    return matching((data for data, _ in log_search.Sieve(log, text, lambda _: None).chunks(0)), text)


@given(seeds)
def test_the_sieve_lets_through_every_line_that_shows_the_text(seed):
    chance = Random(seed)
    pieces = [*chance.sample(LETTERS, 3) * 3, "\r", *chance.sample(CONTROLS, 2), chance.choice(RARE), "\n"]
    lines = log_of(chance, pieces, 2000).split(b"\n")
    shown = ["".join(matching([line], None)) for line in lines]
    text = text_in(chance, shown)
    if patterns := log_patterns.sieve(text):
        argv = ["grep", "-anE", "-e", b"\n".join(patterns)]
        found = subprocess.run(argv, input=b"\n".join(lines), capture_output=True, env=os.environ | {"LC_ALL": "C"})
        assert not found.stderr
        passed = {int(line.partition(b":")[0]) for line in found.stdout.split(b"\n")[:-1]}
        assert {number for number, line in enumerate(shown, 1) if text.casefold() in line.casefold()} <= passed


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seeds)
def test_a_search_on_the_host_gives_the_lines_that_reading_does(small_blocks, tmp_path, seed):
    chance = Random(seed)
    calm = [*chance.sample(LETTERS, 4) * 2, *chance.sample(CONTROLS, 2), chance.choice(RARE), *"\n" * 4]
    moving = [*calm, *chance.sample(ROWS, 3)]
    data = b"".join(log_of(chance, pieces, count) for pieces, count in [(calm, 80), (moving, 40), (calm, 500)])
    # Where nothing was saved, the cursor returns to the first line that was read.
    data = b"\x1b[s" + data if b"\x1b[u" in data else data
    blocks = [data[at : at + log_search.BLOCK] for at in range(0, len(data), log_search.BLOCK)]
    text = text_in(chance, matching(blocks, None)[:40])
    assert sifted(FileOnHost(tmp_path / "log", data), text) == matching(blocks, text)


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(seeds)
def test_the_viewer_finds_the_nearest_match(small_blocks, tmp_path, seed):
    chance = Random(seed)
    text, forward = chance.choice(LETTERS), chance.random() < 0.5
    data = log_of(chance, [*LETTERS, *CONTROLS, "x" * 40, *"\n" * 6], 150)
    data += f"{text}\n".encode() * chance.choice([0, 60]) + b"x\n" * 200
    start = chance.randint(0, len(data))
    places = [match.start() for match in re.finditer(b"(?=%s)" % log_patterns.as_written(text), data)]
    after, before = [at for at in places if at >= start], [at for at in places if at < start]
    found = log_search.find(FileOnHost(tmp_path / "log", data), text, start, forward=forward, report=lambda _: None)
    assert found == (min(after, default=None) if forward else max(before, default=None))


def test_the_viewer_sees_through_colours_and_capitals_make_it_exact():
    line = "Große \x1b[1mÄrger\x1b[0m: [x]".encode()
    found = [
        text for text in ("e ärger: [x]", "Ärger", "ÄRGER", "gro.e") if re.search(log_patterns.as_written(text), line)
    ]
    assert found == ["e ärger: [x]", "Ärger"]


@pytest.mark.parametrize("line", ["step 1 done\n", "\x1b[32mrun\x1b[0m done\r\n", "\r 10%|█ |\r100%|██| 2it/s\n"])
def test_little_of_a_long_log_leaves_its_host_even_after_the_cursor_has_gone_up(tmp_path, line):
    log = FileOnHost(tmp_path / "log", b"a\n\x1b[Ab\n" + line.encode() * (20 * MIB // len(line.encode())) + b"NaN\n")
    assert b"NaN\n" in b"".join(data for data, _ in log_search.Sieve(log, "nan", lambda _: None).chunks(0))
    assert log.bytes_moved < 6 * MIB


def job_with_log(qdeck, data, cluster="local", then=":"):
    qdeck.run("wait", ref := qdeck.submit(cluster, "--", "sh", "-c", then))
    with open(qdeck.job(ref)["stdout"], "wb") as log:
        log.write(data)
    return ref


def with_grep(qdeck, code, **settings):
    """Has the host run this code before its grep."""
    (folder := qdeck.cwd / "bin").mkdir()
    (folder / "grep").write_text(f'#!/bin/sh\ncase $1 in -abE) {code} ;; esac\nexec {shutil.which("grep")} "$@"\n')
    (folder / "grep").chmod(0o755)
    qdeck.configure(local={"scheduler": "local", "setup": f"PATH={folder}:$PATH", **settings})


def test_the_text_stays_text_and_millions_of_lines_are_searched_with_a_tail(qdeck):
    text = "-e $(touch x) '.*' \\ [a"
    ref = job_with_log(
        qdeck, f"old {text}\n".encode() + b"filler\n" * 1_000_000 + f"\0{text.upper()}\xff".encode("latin-1")
    )
    assert qdeck.run("logs", ref, f"--grep={text}").stdout == f"old {text}\n{text.upper()}\ufffd"
    assert qdeck.run("logs", ref, f"--grep={text}", "--follow").stdout == f"old {text}\n{text.upper()}\ufffd"
    assert qdeck.run("logs", ref, f"--grep={text}", "-n", "5").stdout == f"{text.upper()}\ufffd"
    assert qdeck.run("logs", ref, "--grep", "f.ller").stdout == ""


@pytest.mark.parametrize("failure", ["echo 'grep: memory exhausted' >&2; exit 2", "kill -KILL $$", "exit 1"])
def test_the_log_is_read_when_grep_fails(qdeck, failure):
    with_grep(qdeck, failure)
    done = qdeck.run("logs", job_with_log(qdeck, b"one\ntwo\nthree\n"), "--grep", "two")
    assert done.stdout == "two\n"
    assert "could not search" in done.stderr


def hold_grep(qdeck, **settings):
    """Gives a function that gives the process of a grep that waits for the file `go`."""
    pid, go = qdeck.cwd / "pid", qdeck.cwd / "go"
    with_grep(qdeck, f"echo $$ >{pid}; until [ -e {go} ]; do sleep 0.1; done", **settings)
    return lambda: pid.exists() and (text := pid.read_text()) and psutil.Process(int(text))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_polls_go_on_during_a_search_and_ctrl_c_ends_it_on_the_host(qdeck, wait_until):
    held = hold_grep(qdeck)
    terminal = qdeck.terminal("logs", job_with_log(qdeck, b"one\n"), "--grep", "one")
    grep = wait_until(held)
    qdeck.run("wait", qdeck.submit("local", "--", "true"))
    terminal.press("ctrl+c")
    assert terminal.wait_exit() == 128 + signal.SIGINT
    wait_until(lambda: has_ended(grep))


def test_escape_ends_the_viewers_search_on_the_host(qdeck, wait_until):
    held = hold_grep(qdeck)
    job_with_log(qdeck, b"x" * 200_000 + b" the Needle\n" + b"filler\n" * 500_000)
    terminal = qdeck.terminal()
    terminal.wait_for("succeeded")
    terminal.type("l")
    terminal.wait_for("filler")
    terminal.type("/needle\r")
    grep = wait_until(held)
    terminal.wait_for("esc stops")
    terminal.press("escape")
    terminal.wait_for("search stopped")
    wait_until(lambda: has_ended(grep))
    (qdeck.cwd / "go").touch()
    terminal.type("N")
    terminal.wait_for("Needle")


@pytest.mark.long
def test_a_search_may_take_longer_than_the_timeout(qdeck):
    with_grep(qdeck, "sleep 8", timeout="5s")
    done = qdeck.run("logs", job_with_log(qdeck, b"one\ntwo\n"), "--grep", "two")
    assert (done.stdout, done.stderr) == ("two\n", "")


@pytest.mark.parametrize(
    "service", [pytest.param(name, marks=pytest.mark.clusters(name)) for name in ("slurm", "gridengine", "htcondor")]
)
def test_a_real_host_searches_its_log(bed, qdeck, service):
    qdeck.configure(hpc=bed.cluster(service))
    script = r"seq 500000; printf 'loss \033[31mN\033[0maN\nxan\rn\nnap\n'"
    qdeck.run("wait", ref := qdeck.submit("hpc", "--", "sh", "-c", script))
    done = qdeck.run("logs", ref, "--grep", "nan")
    assert (done.stdout, done.stderr) == ("loss NaN\nnan\n", "")
