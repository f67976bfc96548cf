"""`qdeck run` beside `rsync -a` and `ssh sbatch`, on the test bed's real Slurm, over the slow link."""

import asyncio
import random
import re
import shutil
import subprocess
import time
from statistics import median

from benchmarks import report
from benchmarks.bed import real_slurm
from benchmarks.home import Home, cpu_until_quiet
from benchmarks.slow_link import Link
from qdeck_backends.testing.command import EXECUTABLE

FILES, LARGE_FILES, BYTES = 3_000, 50, 250_000_000
_EDITS = 7
_IGNORED = [f"*.kind{number}" for number in range(150)]


def run():
    if not shutil.which("rsync"):
        print("\nThe project is skipped: it needs rsync.")
        return
    with real_slurm("The project") as bed:
        if bed:
            report.table(
                f"A project of {FILES:,} files and {BYTES / 1e6:.0f} MB",
                ("Measure", "qdeck", "Against", "Ratio", "At most", ""),
                [*asyncio.run(_over_the_slow_link(bed)), *_scaling(bed)],
            )


def port_of(bed):
    settings = subprocess.check_output(["ssh", "-TG", "-F", bed.ssh_config, "lab"], text=True)
    return int(re.search(r"^port (\d+)", settings, re.MULTILINE)[1])


def config_through(bed, link, path):
    """An ssh config in which `lab` is reached over this link."""
    known = (bed.root / "sshd/known_hosts").read_text().split()[1:3]
    (hosts := path.with_suffix(".hosts")).write_text(" ".join([f"[127.0.0.1]:{link.port}", *known]))
    path.write_text(f"Port {link.port}\nUserKnownHostsFile {hosts}\n{bed.ssh_config.read_text()}")
    return path


def _write_project(folder, files, size):
    """Source files of up to 4 KB, a hundred to a folder, and large files that don't compress."""
    chance = random.Random(0)
    words = [chance.randbytes(3).hex() for _ in range(2000)]
    for number in range(files - LARGE_FILES):
        (path := folder / f"src/part{number // 100}/module{number}.py").parent.mkdir(parents=True, exist_ok=True)
        size -= path.write_text("# " + " ".join(chance.choices(words, k=chance.randrange(100, 550))) + "\n")
    for number in range(LARGE_FILES):
        (folder / f"weights{number}.bin").write_bytes(chance.randbytes(max(0, size) // LARGE_FILES))
    (folder / ".gitignore").write_text("\n".join(_IGNORED))
    for words in (
        ["init"],
        ["add", "src", ".gitignore"],
        ["-c", "user.name=x", "-c", "user.email=x@x", "commit", "-m."],
    ):
        subprocess.run(["git", *words], cwd=folder, check=True, capture_output=True)


def _edit(folder):
    with (folder / "src/part3/module345.py").open("a") as file:
        file.write("x = 1\n")


def _run(home):
    command = [EXECUTABLE, "run", "--detach", "--hold", "--", "true"]
    done = subprocess.run(command, env=home.env, cwd=home.cwd, check=True, capture_output=True, text=True)
    home.submitted.append(done.stdout.strip())


async def _timed(work, *arguments):
    started_at = time.perf_counter()
    await asyncio.to_thread(work, *arguments)
    return time.perf_counter() - started_at


async def _over_the_slow_link(bed):
    async with Link(port_of(bed)) as ours, Link(port_of(bed)) as theirs:
        with Home() as home:
            _write_project(home.cwd, FILES, BYTES)
            jobs, copy = bed.workdir(), bed.workdir()
            config = config_through(bed, ours, home.root / "ours")
            home.configure(hpc=bed.cluster("slurm", ssh_config=str(config), job_root=str(jobs)))
            ssh = ["ssh", "-F", str(config_through(bed, theirs, home.root / "theirs")), "-S", f"{home.root}/master"]

            def by_hand():
                rsync = ["rsync", "-a", "--exclude=.git", "-e", " ".join(ssh), "./", f"lab:{copy}"]
                subprocess.run(rsync, cwd=home.cwd, check=True)
                sbatch = f"cd {copy} && sbatch --parsable --hold --wrap true"
                home.submitted.append("hpc:" + subprocess.check_output([*ssh, "lab", sbatch], text=True).strip())

            await asyncio.to_thread(subprocess.run, [*ssh, "-MNf", "lab"], check=True)
            try:
                await asyncio.to_thread(home.start)
                ours.is_slow = theirs.is_slow = True
                # Each has a link of its own, and mostly waits for it.
                first, first_by_hand = await asyncio.gather(_timed(_run, home), _timed(by_hand))
                edits = []
                for _ in range(_EDITS):
                    _edit(home.cwd)
                    await asyncio.sleep(2)
                    carried, room = ours.bytes_carried, _room(jobs)
                    seconds = await _timed(_run, home)
                    figures = (seconds, ours.bytes_carried - carried, _room(jobs) - room)
                    edits.append((*figures, await _timed(by_hand)))
            finally:
                ours.is_slow = theirs.is_slow = False
                await asyncio.to_thread(subprocess.run, [*ssh, "-O", "exit", "lab"], capture_output=True)
                await asyncio.to_thread(home.poll)
                await asyncio.to_thread(home.kill_submitted)
    seconds, carried, room, seconds_by_hand = map(median, zip(*edits, strict=True))
    wait = report.seconds
    return [
        ("First upload", wait(first), f"{wait(first_by_hand)}, by hand", *report.verdict(first, first_by_hand, 1.25)),
        (
            "After an edit",
            wait(seconds),
            f"{wait(seconds_by_hand)}, by hand",
            *report.verdict(seconds, seconds_by_hand, 1),
        ),
        ("Across the link", f"{carried / 1000:.0f} KB", "200 KB", *report.verdict(carried, 200_000, 1)),
        ("The cluster's disk", report.size(room / 1e6), "the project", *report.verdict(room, BYTES, 0.05)),
    ]


def _room(folder):
    return int(subprocess.check_output(["du", "-sk", folder]).split()[0]) * 1024


def _scaling(bed):
    """The daemon's CPU time, for a first run and for one after an edit."""
    found = []
    for files in (FILES, 10 * FILES):
        with Home() as home:
            _write_project(home.cwd, files, 0)
            home.configure(hpc=bed.cluster("slurm", job_root=str(bed.workdir())))
            home.start()
            time.sleep(2)
            times = []
            for _ in range(4):
                times.append(cpu_until_quiet(home.daemon, lambda home=home: _run(home)))
                _edit(home.cwd)
            found.append((times[0], median(times[1:])))
    return [
        (
            f"CPU for {10 * FILES:,} files, {when}",
            report.seconds(many),
            f"{report.seconds(few)}, for {FILES:,}",
            *report.verdict(many, few, 12),
        )
        for when, few, many in zip(("first", "after an edit"), *found, strict=True)
    ]
