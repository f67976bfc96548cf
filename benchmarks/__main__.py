"""`python -m benchmarks [PART…]`, from the repository's root."""

import argparse
import platform
import sqlite3
import sys
import time
from importlib import import_module

import psutil

PARTS = {
    "stand-in": "slurm.check",
    "side-by-side": "side_by_side",
    "million": "million",
    "ingest": "ingest",
    "hanging": "hanging",
    "slow-link": "slow_link",
    "project": "project",
    "forward": "forward",
    "log-search": "log_search",
    "fresh": "fresh",
    "load": "load",
    "nodes": "nodes",
    "bulk-kill": "bulk_kill",
    "sweep": "sweep",
    "ranges": "ranges",
    "week": "week",
    "azure": "azure_polling",
    "yarn": "yarn_listing",
}


def main():
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="docs/performance.md describes each part."
    )
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"{', '.join(PARTS)}; by default, all")
    parser.add_argument("--jobs", type=int, nargs="+", metavar="N", help="side-by-side's sizes, from 1000 to 1000000")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)!r}; choose from {', '.join(PARTS)}")
    if not all(1000 <= size <= 1_000_000 for size in options.jobs or ()):
        parser.error("--jobs must be from 1000 to 1000000")
    # The thread that stamps a terminal's output must not wait long for its turn.
    sys.setswitchinterval(0.0005)
    versions = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    print(f"{psutil.cpu_count()} cores with a load of {psutil.getloadavg()[0]:.1f}; {versions}")
    for part in options.parts or PARTS:
        started_at = time.monotonic()
        sizes = [sorted(options.jobs)] if options.jobs and part == "side-by-side" else []
        import_module(f"benchmarks.{PARTS[part]}").run(*sizes)
        print(f"\n({part} took {time.monotonic() - started_at:.0f} s)", flush=True)


if __name__ == "__main__":
    main()
