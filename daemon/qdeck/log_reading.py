"""Reading and following a job's log by ranges, so that memory stays constant however long it is."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import groupby
from typing import Literal, NamedTuple

from qdeck import pack_logs, waiting
from qdeck.log_search import Report, Sieve
from qdeck.log_text import LINE_MOVE, MOVES_UP, Batch, clean_lines, without_colours
from qdeck.refs import as_stored, read_back
from qdeck.session import Session
from qdeck_daemon.rpc.messages import ReadLog, SearchLog
from qdeck_store.answers import LogChunk
from qdeck_store.db.parts import earlier_attempts
from qdeck_store.errors import Refused, Unreachable, UsageError
from qdeck_store.log_search import LogExcerpt, LogSearch
from qdeck_store.profile import Ability
from qdeck_store.records import Job
from qdeck_store.text.safe import listed
from qdeck_store.text.units import MIB, format_size, plural

Stream = Literal["stdout", "stderr"]

_QUICKEST_FOLLOW, _SLOWEST_FOLLOW = 0.5, 5.0
_TAIL_BLOCK = 1 << 16
# Looking back stops here, as a log may be gigabytes of one progress bar.
_LONGEST_TAIL_LINE = 4 * MIB


class Turn(NamedTuple):
    """One look at a log that is being followed."""

    # None if the log can't be read yet; `complaint` then says why.
    chunk: LogChunk | None
    complaint: str | None
    has_started_over: bool
    # How long to wait before the next turn. None after the last.
    pause: float | None


class Log:
    def __init__(self, session: Session, job: Job, stream: Stream) -> None:
        self.job = job
        self._session = session
        self._stream = stream
        self._uid_read = job.uid
        self._pause = _QUICKEST_FOLLOW

    def read(self, offset: int, length: int) -> LogChunk:
        """A negative offset counts from the end."""
        return self._session.client.call(ReadLog(self.job.uid, self._stream, offset, length))

    def search(self, search: LogSearch, report: Report) -> LogExcerpt | None:
        """Ask the log's host. None if it has none, or if its grep fails."""
        request = SearchLog(self.job.uid, self._stream, search)
        excerpt = self._session.client.call(request, progress=lambda _: report(search.offset))
        if excerpt and excerpt.problem:
            problem = excerpt.problem.rstrip(".")
            self._session.note(f"The host could not search {self.job.ref}'s log, so all of it is read: {problem}.")
            return None
        return excerpt

    def next_turn(self, offset: int, length: int) -> Turn:
        """Read on from `offset`. Turns come less often while nothing is new, and stop at the end of an ended job."""
        # Judged before reading, so that the last words are never missed.
        self.job = as_stored(self._session, self.job)
        is_next_attempt = not self.job.is_owed and self.job.uid != self._uid_read
        try:
            chunk = self.read(offset, length)
            self._uid_read = self._uid_read if self.job.is_owed else self.job.uid
            if has_started_over := chunk.size < offset or (is_next_attempt and offset > 0):
                chunk = self.read(0, length)
        except (Refused, Unreachable) as error:
            if self.job.state.is_final or not self._session.cluster(self.job.cluster).profile.can(Ability.LOGS):
                raise
            return Turn(None, str(error), False, self._next_pause(found_more=False))
        if chunk.data and chunk.offset + len(chunk.data) < chunk.size:
            return Turn(chunk, None, has_started_over, 0)
        pause = None if self.job.state.is_final else self._next_pause(found_more=bool(chunk.data))
        return Turn(chunk, None, has_started_over, pause)

    def _next_pause(self, *, found_more: bool) -> float:
        pause = _QUICKEST_FOLLOW if found_more else self._pause
        self._pause = min(pause * 1.5, _SLOWEST_FOLLOW)
        return pause

    def so_far(self, tail: int | None = None, sieve: Sieve | None = None) -> Iterator[bytes]:
        """What it holds now, or the last `tail` lines of that."""
        if sieve:
            yield from (data for data, _ in sieve.chunks(self._start_of_last(tail)))
            return
        chunk = self.read(self._start_of_last(tail), MIB)
        end = chunk.size
        yield chunk.data
        while chunk.data and (offset := chunk.offset + len(chunk.data)) < end:
            chunk = self.read(offset, MIB)
            yield chunk.data

    def follow(self, tail: int | None = None, sieve: Sieve | None = None) -> Iterator[bytes]:
        """Like `so_far`, and then all that comes until the job ends."""
        with self._session.client.watch([self.job.cluster]):
            offset, complaint = None, None
            while True:
                # With a tail, the first turn only finds out whether there is a log yet.
                is_probe = offset is None and tail is not None
                turn = self.next_turn(-1, 1) if is_probe else self.next_turn(offset or 0, MIB)
                if turn.chunk and is_probe:
                    offset = self._start_of_last(tail)
                    continue
                if turn.has_started_over:
                    self._session.note("The log has started over.")
                if turn.chunk:
                    offset = turn.chunk.offset + len(turn.chunk.data)
                    yield turn.chunk.data
                    if sieve:
                        sieve.pass_whole(turn.chunk.data)
                    if sieve and turn.pause == 0:
                        # The next turn meets the same error, and knows whether to wait.
                        with suppress(Refused, Unreachable):
                            for data, end in sieve.chunks(offset, turn.chunk.size):
                                offset = end
                                yield data
                elif turn.complaint != complaint:
                    complaint = turn.complaint
                    self._session.note(f"{complaint} Still waiting.")
                if turn.pause is None:
                    return
                waiting.pause(self._session, self.job, turn.pause)

    def last_lines(self, most: int) -> list[str]:
        """Without colours, and from one short read."""
        chunk = self.read(-8192, 8192)
        return [line for batch in clean_lines([chunk.data], keep_colours=False) for line in batch.lines][-most:]

    def _start_of_last(self, lines: int | None) -> int:
        if lines is None:
            return 0
        chunk = self.read(-_TAIL_BLOCK, _TAIL_BLOCK)
        if lines == 0:
            return chunk.size
        data = chunk.data.removesuffix(b"\n")
        unbroken = 0
        while True:
            start, found = _look_back(data, lines)
            if start is not None or chunk.offset == 0:
                return chunk.offset + (start or 0)
            lines -= found
            unbroken = 0 if found > 0 else unbroken + len(data)
            if unbroken > _LONGEST_TAIL_LINE:
                self._session.note(f"Starting inside a line that is longer than {format_size(_LONGEST_TAIL_LINE)}.")
                return chunk.offset + unbroken - _TAIL_BLOCK
            start = max(0, chunk.offset - MIB)
            chunk = self.read(start, chunk.offset - start)
            data = chunk.data


def _look_back(data: bytes, lines: int) -> tuple[int | None, int]:
    """Where its last so many lines start, if they all do in it, and otherwise how many lines it adds to a screen."""
    if not MOVES_UP.search(data):
        found = data.count(b"\n")
        return len(data.rsplit(b"\n", lines)[0]) + 1 if found >= lines else None, found
    found = 0
    for move in reversed(list(LINE_MOVE.finditer(data))):
        found += 1 if move[0] == b"\n" else -int(move[1] or 1)
        if found == lines:
            return move.end(), found
    return None, found


def log_bytes(
    session: Session,
    job: Job,
    *,
    stderr: bool = False,
    tail: int | None = None,
    follow: bool = False,
    grep: str | None = None,
    report: Report = lambda _: None,
) -> Iterator[bytes]:
    """With `grep`, lines that can't show that text may be left out; `log_lines` judges the others."""
    if job.has_many_tasks:
        task = session.reader.representative_task(job.uid) or job
        raise UsageError(f"{job.ref} is an array; name a task, such as {task.ref}, or search them all with --grep.")
    if tail is not None and tail < 0:
        raise UsageError(f"tail: {tail} can't be negative.")
    log = Log(session, job, "stderr" if stderr else "stdout")
    if job.pack_uid:
        return pack_logs.of_task(log.follow() if follow else log.so_far(), job.task_number, None if follow else tail)
    sieve = Sieve(log, grep, report) if grep else None
    return log.follow(tail, sieve) if follow else log.so_far(tail, sieve)


def attempt_of(session: Session, job: Job, number: int) -> Job:
    """Counted from 1, each time that it was submitted. A requeue keeps the job's id, and so its log."""
    attempts = [*earlier_attempts(session.reader, job), job]
    if job.has_many_tasks:
        raise UsageError(f"{job.ref} is an array; name a task, as each has attempts of its own.")
    if number not in range(1, len(attempts) + 1):
        raise UsageError(f"{job.ref} has no attempt {number}: it was submitted {plural(len(attempts), 'time')}.")
    return attempts[number - 1]


def log_lines(chunks: Iterable[bytes], *, grep: str | None = None, keep_colours: bool = False) -> Iterator[Batch]:
    """The safe lines that each chunk brings. `grep` is in any letter case."""

    def matching(lines: list[str]) -> list[str]:
        return [line for line in lines if grep.casefold() in without_colours(line).casefold()] if grep else lines

    for batch in clean_lines(chunks, keep_colours=keep_colours):
        yield Batch(matching(batch.lines), matching(batch.unfinished))


def search_tasks(
    session: Session,
    array: Job,
    text: str,
    *,
    stderr: bool = False,
    tail: int | None = None,
    report: Report = lambda _: None,
) -> Iterator[tuple[Job, str]]:
    """Each matching line, without its line break, in the order of the tasks. Logs that can't be read are named."""
    array = read_back(session, array)
    started = [task for task in session.reader.tasks(array.uid) if task.started_at or not task.state.is_waiting]
    unread: dict[str, str] = {}
    for _, group in groupby(started, lambda task: task.pack_uid or task.uid):
        tasks = list(group)
        try:
            for task, chunks in _logs_of(session, tasks, stderr, tail, text, report):
                for batch in log_lines(chunks, grep=text):
                    report(0)
                    yield from ((task, line.removesuffix("\n")) for line in batch.lines)
        except Refused as error:
            unread |= {task.ref: str(error) for task in tasks}
    if unread:
        message = f"No log was searched for {listed(list(unread), 5)}. {next(iter(unread.values()))}"
        if len(unread) == len(started):
            raise Refused(message)
        session.note(message)


def _logs_of(
    session: Session, tasks: list[Job], stderr: bool, tail: int | None, text: str, report: Report
) -> Iterator[tuple[Job, Iterable[bytes]]]:
    """Of one task, or of several in one pack, whose log is read once."""
    if len(tasks) == 1:
        yield tasks[0], log_bytes(session, tasks[0], stderr=stderr, tail=tail, grep=text, report=report)
        return
    by_number = {task.task_number: task for task in tasks}
    pieces = pack_logs.by_task(Log(session, tasks[0], "stderr" if stderr else "stdout").so_far())
    for number, own in groupby(pieces, lambda piece: piece[0]):
        if number in by_number:
            yield by_number[number], pack_logs.of_task((data for _, data in own), number, tail)
