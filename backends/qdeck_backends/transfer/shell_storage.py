"""A folder on the login host's file system, or on this machine's."""

import asyncio
import os
import posixpath
import re
import stat
import tempfile
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from pathlib import Path

from qdeck_backends.transfer import archives, browsing
from qdeck_backends.transfer.local_files import LocalFile, examine
from qdeck_backends.transfer.patterns import Pattern
from qdeck_backends.transfer.pieces import PATIENCE, Piece, name_for, refuse_failed_upload, send_pieces
from qdeck_backends.transfer.remote_files import read_range, run_or_refuse
from qdeck_backends.transfer.resuming import offset_by
from qdeck_backends.transfer.shell_snapshots import ShellSnapshots
from qdeck_backends.transfer.snapshots import SNAPSHOTS
from qdeck_backends.transfer.storage import (
    INCOMING,
    OWN_FOLDER,
    PARTIAL,
    REPLACED,
    Contents,
    NoFolder,
    Storage,
    StoredFile,
    inside,
)
from qdeck_backends.transport.base import Command, Report, Result, Transport
from qdeck_backends.transport.sh_files import sh_argv, sh_file
from qdeck_store.answers import FolderListing, LogChunk, Progress
from qdeck_store.errors import BadReply, Refused, UsageError
from qdeck_store.text.safe import decode, one_line
from qdeck_store.text.units import MIB

_NO_FOLDER = 3
_ENTER = f'[ -e "$1" ] || exit {_NO_FOLDER}; cd "$1" || exit; shift'
_ENTRY = re.compile(rb"([a-z-]+) (?:([0-9a-fA-F]+) (\d+) ([\d.]+) (-?[\d.]+) )?//(?:\./)?(.*?)//\n", re.DOTALL)
_OTHERS = {
    b"folder-link": "a link to a folder",
    b"broken-link": "a broken link",
    b"special": "neither a file nor a folder",
}
_ESCAPES = {b"n": b"\n", b"r": b"\r"}
# What is said of files that are missing or locked, which shows in other ways too.
_ORDINARY_COMPLAINT = re.compile(
    r"No such file|Permission denied|Not a directory|Too many levels|as we read it|before we read it"
    r"|Exiting with failure|Error exit delayed"
)
# Bytes a second. A shared file system may be this slow, and nothing is printed until a batch of files is done.
_SLOWEST_HASHING = 5 * MIB
_LONGEST_SILENCE = 300
# The copy of a file this large goes on where it stopped, after a cut.
_SMALLEST_RESUMED = 8 * MIB


class ShellStorage(Storage):
    def __init__(self, transport: Transport, folder: str, private_root: str | None = None) -> None:
        """`private_root` is a folder above, which only the user may enter if it has to be made."""
        self._transport, self._folder, self._private_root = transport, folder, private_root

    async def make_folder(self) -> None:
        private = [["mkdir", "-p", "-m", "700", "--", self._private_root]] if self._private_root else []
        commands = [Command(argv, scheduler=False) for argv in (*private, ["mkdir", "-p", "--", self._folder])]
        await run_or_refuse(self._transport, commands, "Can't make the job's folder")

    def check_names(self, names: Collection[str]) -> dict[str, str]:
        return {}

    async def now(self) -> float | None:
        found = _ENTRY.match((await self._transport.run(self._command(_scripts("stat", "now")))).stdout)
        return float(found[4]) if found else None

    async def starts_of(self, pattern: Pattern) -> list[str]:
        """Spares a walk of the whole folder, which may be the user's home."""
        start = Pattern(pattern.fixed_start).parts
        parts = pattern.parts[: pattern.parts.index("**")] if "**" in pattern.parts else pattern.parts
        if len(parts) == len(start):
            return [pattern.fixed_start]
        # Where find's patterns differ from ours, it is given one that takes in more.
        rough = "/".join("*" if re.search(r"[?\[\\]", part) else part for part in (".", *parts))
        depth = str(len(parts) - len(start))
        search = 'find -L "$1" -mindepth "$2" -maxdepth "$2" -path "$3" -print0'
        result = await self._read(self._command(search, "/".join((".", *start)), depth, rough), may_fail=True)
        if result.status:
            return [pattern.fixed_start]
        return [os.fsdecode(name.removeprefix(b"./")) for name in result.stdout.split(b"\0") if name]

    async def contents(self, names: Collection[str]) -> Contents:
        if not names:
            return Contents({}, {}, {})
        result = await self._read(self._command(_scripts("stat", "contents"), names=names))
        return await asyncio.to_thread(_parse_contents, result, set(names))

    async def hashes(self, files: Mapping[str, StoredFile]) -> dict[str, str]:
        patience = _LONGEST_SILENCE + sum(file.size for file in files.values()) / _SLOWEST_HASHING
        result = await self._read(self._command(_scripts("hashes"), names=files, patience=patience))
        lines = re.findall(rb"^(\\?)([0-9a-f]{64}) [ *]\./(.*)$", result.stdout, re.MULTILINE)
        return {os.fsdecode(_unescaped(name) if escaped else name): digest.decode() for escaped, digest, name in lines}

    async def upload(
        self, tag: str, files: Mapping[str, LocalFile], folders: Mapping[str, Path], report: Report
    ) -> None:
        large = {name: file for name, file in files.items() if file.size >= _SMALLEST_RESUMED}
        small = {name: file for name, file in files.items() if name not in large}
        total = sum(file.size for file in files.values())

        async def chunks() -> AsyncIterator[bytes]:
            archive = archives.pack(small, folders)
            while piece := await asyncio.to_thread(next, archive, None):
                yield piece[0]
                report(Progress(piece[1].label, piece[1].done, total))

        await self.make_folder()
        command = self._command(_scripts("check", "unpack"), f"{INCOMING}/{tag}", patience=None)
        refuse_failed_upload(await self._transport.send(command, chunks()), self._folder)
        try:
            if large:
                await self._upload_large(tag, large, offset_by(sum(f.size for f in small.values()), total, report))
        except Refused:
            # What is kept is for a lost link. After a full disk it would only be in the way.
            await self._transport.run(self._command('rm -rf "$1/$2" "$1/pieces"', INCOMING, tag, patience=None))
            raise

    async def _upload_large(self, tag: str, files: Mapping[str, LocalFile], report: Report) -> None:
        spool = f"{INCOMING}/pieces"
        pieces = {name: Piece.of_file(file, name, variant=name) for name, file in files.items()}
        commands = await send_pieces(self._transport, f"{self._folder}/{spool}", list(pieces.values()), report)
        move = 'mkdir -p "${2%/*}" && chmod "$3" "$1" && mv -f "$1" "$2"'
        for name, piece in pieces.items():
            places = (f"{spool}/{piece.name}", f"{INCOMING}/{tag}/{name}")
            commands.append(self._command(move, *places, f"{files[name].mode:o}"))
        commands.append(self._command('rmdir "$1" || :', spool))
        commands.append(self._command(f'{_scripts("check")}check "$1" .', f"{INCOMING}/{tag}"))
        await run_or_refuse(self._transport, commands, f"Can't upload to {self._folder}")

    async def commit(self, tag: str) -> None:
        # Where there are no hard links, the files that are replaced are copied, which may take long.
        command = self._command(
            _scripts("check", "commit"), f"{INCOMING}/{tag}", f"{REPLACED}/{tag}", patience=PATIENCE
        )
        await run_or_refuse(self._transport, [command], f"Can't upload to {self._folder}")

    async def discard(self, tag: str) -> None:
        await self._transport.run(self._command('rm -rf "$1"', f"{INCOMING}/{tag}", patience=None))

    async def download(self, files: Mapping[str, StoredFile], into: Path, report: Report) -> dict[str, str]:
        large = {name: file for name, file in files.items() if file.size >= _SMALLEST_RESUMED}
        small = {name: file for name, file in files.items() if name not in large}
        done, total, failed = 0, sum(file.size for file in files.values()), {}
        partials = {
            name: into.parent
            / f"{PARTIAL}{name_for(self._folder, name, large[name].size, round(large[name].changed_at))}"
            for name in large
        }
        for name, file in large.items():
            if problem := await self._download_large(name, file, partials[name], offset_by(done, total, report)):
                failed[name] = problem
                partials.pop(name).unlink()
            done += file.size
        if small:
            failed |= await self._download_small(small, into, offset_by(done, total, report))
        for name, partial in partials.items():
            (into / name).parent.mkdir(parents=True, exist_ok=True)
            partial.chmod((large[name].mode or 0) | 0o600)
            os.utime(partial, (large[name].modified_at or 0,) * 2)
            partial.replace(into / name)
        return failed

    async def _download_large(self, name: str, file: StoredFile, partial: Path, report: Report) -> str | None:
        """Goes on from what `partial` holds. Gives the reason if the file didn't arrive whole."""
        partial.touch(0o600)
        with partial.open("ab") as copy:

            async def write(chunk: bytes) -> None:
                await asyncio.to_thread(copy.write, chunk)
                report(Progress(name, copy.tell(), file.size))

            start = copy.tell()
            rest = ('tail -c "+$2" <"$1" | head -c "$3"', f"./{name}", str(start + 1), str(file.size - start))
            if start < file.size:
                await self._transport.receive(self._command(*rest, patience=None), write)
            is_whole = copy.tell() == file.size
        if is_whole and start:
            is_whole = (await self.hashes({name: file})).get(name) == (await asyncio.to_thread(examine, partial)).hash
        if is_whole:
            return None
        if name not in (await self.contents([name])).files:
            return "it vanished"
        return "it changed or failed while it was read" if partial.stat().st_size else "it can't be read"

    async def _download_small(self, files: Mapping[str, StoredFile], into: Path, report: Report) -> dict[str, str]:
        total = sum(file.size for file in files.values())
        command = self._command("exec tar -chf - --no-recursion --null -T -", names=files, patience=None)
        with tempfile.TemporaryFile(dir=into) as archive:

            async def write(chunk: bytes) -> None:
                await asyncio.to_thread(archive.write, chunk)
                report(Progress(self._folder, min(archive.tell(), total), total))

            result = await self._transport.receive(command, write)
            if not archive.tell():
                raise Refused(f"Can't download from {self._folder}: {result.complaint}")
            arrived = await asyncio.to_thread(archives.unpack, archive, into, files)
        report(Progress(self._folder, total, total))
        missing = [name for name in files if name not in arrived]
        there = (await self.contents(missing)).files
        failed = {name: "it can't be read" if name in there else "it vanished" for name in missing}
        if _unusual_complaint(result):
            # Where a file shrinks or can't be read to its end, tar fills it up with zeros.
            hashes = await self.hashes({name: files[name] for name in arrived})
            damaged = await asyncio.to_thread(lambda: [n for n in arrived if examine(into / n).hash != hashes.get(n)])
            failed |= dict.fromkeys(damaged, "it changed or failed while it was read")
        return failed

    def snapshots(self, name: str, memory: Path) -> ShellSnapshots:
        store = posixpath.join(posixpath.dirname(self._folder), SNAPSHOTS, name)
        return ShellSnapshots(self._transport, store, self._folder, memory)

    async def entries(self, name: str, most: int) -> FolderListing:
        return await browsing.entries(self._transport, self._path(name), most)

    async def sizes(self, name: str, seconds: float) -> FolderListing:
        return await browsing.sizes(self._transport, self._path(name), seconds)

    async def read(self, name: str, offset: int, length: int) -> LogChunk:
        return await read_range(self._transport, self._path(name), offset, length)

    async def remove(self, name: str) -> None:
        await browsing.remove(self._transport, [self._path(name)])

    async def forget_upload(self, tag: str) -> None:
        """Remove what a committed upload replaced, and qdeck's own folder if that leaves it empty."""
        script = 'rm -rf "$1"; shift; rmdir "$@"'
        await self._transport.run(self._command(script, f"{REPLACED}/{tag}", REPLACED, INCOMING, OWN_FOLDER))

    def _path(self, name: str) -> str:
        return posixpath.normpath(posixpath.join(self._folder, name))

    def _command(
        self, script: str, *arguments: str, names: Iterable[str] = (), patience: float | None = _LONGEST_SILENCE
    ) -> Command:
        """A script that runs in the folder, with `names` on its standard input."""
        return Command(
            ["sh", "-c", f"{_ENTER}\n{script}", "sh", self._folder, *arguments],
            # The second keeps macOS's tar from adding files of its own.
            env={"LC_ALL": "C", "COPYFILE_DISABLE": "1"},
            unset=["TAR_OPTIONS", "CDPATH"],
            stdin=b"".join(b".\0" if name == "." else b"./%s\0" % os.fsencode(name) for name in names),
            timeout=patience,
            scheduler=False,
        )

    async def _read(self, command: Command, *, may_fail: bool = False) -> Result:
        output = bytearray()

        async def collect(chunk: bytes) -> None:
            output.extend(chunk)

        result = await self._transport.receive(command, collect)
        if result.status == _NO_FOLDER:
            raise NoFolder(f"The folder {self._folder} does not exist.")
        if result.status and not may_fail:
            raise Refused(f"Can't read {self._folder}: {result.complaint}")
        return result._replace(stdout=bytes(output))


async def real_paths(transport: Transport, folders: Collection[str]) -> dict[str, str]:
    """Each folder with its links resolved. One that can't be entered stands for itself."""
    script = sh_argv(sh_file(__package__, "real_folders"))
    names = b"".join(os.fsencode(folder) + b"\0" for folder in folders)
    result = await transport.run(Command(["xargs", "-0", *script], stdin=names, scheduler=False))
    found = result.output("Looking at the jobs' folders").split(b"\0")
    return {folder: os.fsdecode(real) or folder for folder, real in zip(folders, found, strict=False)}


def _scripts(*names: str) -> str:
    return "".join(sh_file(__package__, name) for name in names)


def _parse_contents(result: Result, asked: set[str]) -> Contents:
    contents, position = Contents({}, {}, {}), 0
    while entry := _ENTRY.match(result.stdout, position):
        position, kind, name = entry.end(), entry[1], _checked_name(entry[6])
        if kind == b"locked":
            contents.unreadable[name] = "the folder can't be read"
        elif kind in _OTHERS and not (kind == b"folder-link" and name in asked):
            contents.others[name] = _OTHERS[kind]
        elif kind == b"file" and stat.S_ISREG(mode := int(entry[2], 16)):
            facts = (int(entry[3]), float(entry[4]), bool(mode & stat.S_IXUSR))
            contents.files[name] = StoredFile(*facts, mode=mode & 0o777, modified_at=float(entry[5]))
    if position < len(result.stdout):
        raise BadReply("The list of the folder's files was not recognised.")
    if complaint := _unusual_complaint(result):
        contents.unreadable["."] = complaint
    return contents


def _checked_name(name: bytes) -> str:
    try:
        return inside(os.fsdecode(name))
    except UsageError:
        raise BadReply("The host listed a name that leads out of the job's folder.") from None


def _unusual_complaint(result: Result) -> str:
    lines = decode(result.stderr).split("\n")
    return next((one_line(line) for line in lines if line and not _ORDINARY_COMPLAINT.search(line)), "")


def _unescaped(name: bytes) -> bytes:
    return re.sub(rb"\\(.)", lambda match: _ESCAPES.get(match[1], match[1]), name)
