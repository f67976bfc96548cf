"""The small file in which a job's script notes its start, its end, its true exit status and its warnings.

Each line is a word, a space and a value. Every run adds to the file, beginning with `start`:

    start SECONDS     when the run began, in Unix seconds by the node's clock
    resumed PATH      the checkpoint that it went on from
    warning SENTENCE  something that the user must be told
    row N SECONDS     when a pack began its row N
    row N SECONDS SECONDS exit CODE    the same once it has ended, with when and how; or `signal NUMBER`
    exit CODE         how the script ended; or `signal NUMBER`
    final ID          the scheduler is sure to end the job with this id by that exit code
    end SECONDS       written last
"""

import re
from collections.abc import Iterator
from typing import Any

from qdeck_backends.transfer.storage import OWN_FOLDER
from qdeck_store.records import MAX_WARNINGS, JobRecord
from qdeck_store.runs import PackedRun, Run
from qdeck_store.text.safe import decode, one_line

RECORDS = f"{OWN_FOLDER}/records"
# Only this much of a record's end is read.
MAX_RECORD_BYTES = 64 * 1024

_MAX_RUNS = 100
_LONGEST_TEXT = 1000
_NUMBER = re.compile(r"\d{1,11}", re.ASCII)
_ROW = re.compile(r"(\d{1,11}) (\d{1,11})(?: (\d{1,11}) (exit|signal) (\d{1,3}))?", re.ASCII)
_NUMBER_FIELDS = {"start": "started_at", "end": "ended_at", "exit": "exit_code", "signal": "signal"}


def record_name(tag: str, task_id: str | None) -> str:
    """Where the record is in the job's folder. `task_id` is an array's task, and in a sweep not its row."""
    return f"{RECORDS}/{tag}" if task_id is None else f"{RECORDS}/{tag}.{task_id}"


def parse_record(data: bytes) -> JobRecord:
    """Never fails: the job's command can write anything to the file, and a kill can cut it short."""
    runs: list[Run] = []
    # Each warning, with the number of the last run that gave it.
    warnings: dict[str, int] = {}
    packed: dict[int, PackedRun] = {}
    for word, value in _entries(data):
        # One shard can give a warning before another has noted the start of their run.
        if not runs or (word == "start" and (runs[-1].started_at or runs[-1].ended_at)):
            runs.append(Run())
            # A pack that runs again begins with its first row.
            packed.clear()
        if word == "row":
            row = _packed_run(value)
            packed[row.number] = row
        elif word == "warning":
            warnings[value] = len(runs)
        elif word == "resumed":
            runs[-1] = runs[-1]._replace(resumed_from=value)
        else:
            number: dict[str, Any] = {_NUMBER_FIELDS[word]: int(value) if _NUMBER.fullmatch(value) else None}
            runs[-1] = runs[-1]._replace(**number)
    sentences = [text for text, run in warnings.items() if run == len(runs)]
    sentences += [f"In an earlier run: {text}" for text, run in reversed(warnings.items()) if run < len(runs)]
    if len(sentences) > MAX_WARNINGS:
        sentences[MAX_WARNINGS:] = [f"There are more warnings in its record, in {RECORDS} in its folder."]
    return JobRecord(tuple(runs[-_MAX_RUNS:]), tuple(sentences), packed=tuple(packed.values()))


def _packed_run(value: str) -> PackedRun:
    number, started_at, *ending = value.split(" ")
    if not ending:
        return PackedRun(int(number), int(started_at))
    ended_at, word, status = ending
    exit_code, signal = (int(status), None) if word == "exit" else (None, int(status))
    return PackedRun(int(number), int(started_at), int(ended_at), exit_code, signal)


def _entries(data: bytes) -> Iterator[tuple[str, str]]:
    """The word and value of each whole line that means something."""
    # NFS can show zeros in place of bytes that are still on their way.
    *lines, unfinished = decode(data[-MAX_RECORD_BYTES:].replace(b"\0", b"")).split("\n")
    if len(data) >= MAX_RECORD_BYTES:
        lines = lines[1:]
    # Half a warning is better than none, whereas half a number is another number.
    if unfinished.startswith("warning "):
        lines.append(unfinished)
    for line in lines:
        word, _, rest = line.partition(" ")
        value = one_line(rest, _LONGEST_TEXT)
        is_text = word in ("warning", "resumed") and value
        is_number = word in _NUMBER_FIELDS and _NUMBER.fullmatch(value)
        # A run began even if its node could not tell the time.
        if is_text or is_number or word == "start" or (word == "row" and _ROW.fullmatch(value)):
            yield word, value
