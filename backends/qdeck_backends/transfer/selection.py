"""Which files go to the job's folder, and under what names."""

import os
import posixpath
import re
import stat
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from qdeck_backends.transfer.exclusions import RESULTS_MARKER, Exclusions
from qdeck_backends.transfer.named_files import NamedFiles, named_files
from qdeck_backends.transfer.patterns import Pattern, Positions
from qdeck_backends.transfer.storage import is_qdecks
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.projects import PROJECT_FILE
from qdeck_store.jobfile.sweeps import for_every_row
from qdeck_store.spec import JobSpec
from qdeck_store.text.safe import listed, printable
from qdeck_store.text.units import MIB, format_size, plural

# The most that is sent of a script's folder without the user having asked for it.
MOST_BYTES, MOST_FILES = 100 * MIB, 5000


@dataclass(slots=True)
class Selection:
    """Everything is keyed by its name in the job's folder."""

    # What the `upload` key stands for: the files and folders that it names or matches.
    inputs: dict[str, Path] = field(default_factory=dict)
    files: dict[str, Path] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)
    # Left out on purpose.
    left_out: list[str] = field(default_factory=list)
    # Those of them that hold earlier results, which nobody expects to be sent.
    results: set[str] = field(default_factory=set)
    # Why each of these can't be sent.
    skipped: dict[str, str] = field(default_factory=dict)
    # What the user asked for by name, or the command mentions.
    needed: set[str] = field(default_factory=set)
    # Where the job gave no `upload`: what goes with its script, and why.
    summary: str | None = None
    # The files that the `data` key stands for.
    data: set[str] = field(default_factory=set)

    def skip(self, name: str, reason: str) -> None:
        """One odd file doesn't stop the others, unless the job needs it."""
        if self._needs(name):
            raise UsageError(f"upload: the job names {printable(name)}, which can't be sent: {reason}.")
        self.skipped[name] = reason
        for found in (self.inputs, self.files, self.folders):
            found.pop(name, None)

    def _needs(self, name: str) -> bool:
        return any(f"{each}/".startswith(f"{name.rstrip('/')}/") for each in self.needed)

    def notes(self) -> list[str]:
        notes = [self.summary] if self.summary else []
        if worth_telling := [name for name in self.left_out if name not in self.results or self._needs(name)]:
            notes.append(f"Left out of the upload: {listed(worth_telling, 12)}.")
        if self.skipped:
            notes.append(f"Not sent: {listed([f'{name} ({why})' for name, why in self.skipped.items()], 20)}.")
        return notes


def select(spec: JobSpec, tracked: Collection[str] = ()) -> Selection:
    """`tracked` names files of a project that git has, although .gitignore covers them."""
    if spec.project:
        return _select_project(spec, tracked)
    return _select_script_folder(spec) if spec.sends_folder else _Selector(spec).select()


def upload_map(spec: JobSpec) -> dict[str, Path]:
    """Files and folders here, by their names in the job's folder. What lies outside `origin` goes by base name."""
    return select(spec).inputs


class _Selector:
    """Links are followed last, and only to what is being sent anyway, so that none can bring in anything else."""

    def __init__(self, spec: JobSpec) -> None:
        self._spec = spec
        self._origin = Path(os.path.abspath(spec.origin))
        self._found = Selection(needed=_mentioned(spec))
        self._links: dict[str, Path] = {}
        self._real_paths: set[str] = set()
        # All that these hold has been looked at.
        self._named_folders: set[str] = set()
        # Whether what is being added now was asked for, and doesn't just come along with the job's own folder.
        self._is_asked_for = False

    def select(self) -> Selection:
        found = self._found
        self._add_all("data", self._spec.data)
        found.data = set(found.files)
        self._add_all("upload", self._spec.upload)
        if self._spec.project:
            rules = Exclusions.above(self._origin, "", self._spec.exclude, self._origin, heeds_git=True)
            self._add_folder(".", self._origin, os.path.realpath(self._origin), rules)
        for name, link in list(self._links.items()):
            if name not in found.files and name not in found.folders:
                self._follow(name, link, ())
        sent = found.files.keys() | found.folders.keys()
        found.left_out = [name for name in dict.fromkeys(found.left_out) if name.rstrip("/") not in sent]
        inputs = {name: path for name, path in found.inputs.items() if name in sent}
        found.inputs = {name: path for name, path in inputs.items() if not _goes_with_a_folder(name, inputs)}
        self._check_program()
        return found

    def _add_all(self, key: str, paths: Iterable[str]) -> None:
        for written in paths:
            path = os.path.expanduser(written)
            self._is_asked_for = self._name_of(path)[1] != self._origin
            try:
                if path and os.path.lexists(self._origin / path):
                    self._add_named(path)
                else:
                    self._add_matches(path, written)
            except UsageError as error:
                raise UsageError(str(error).replace("upload:", f"{key}:", 1)) from None
        self._is_asked_for = False

    def _name_of(self, path: str) -> tuple[str, Path, bool]:
        """Also gives the whole path, and whether the name keeps its folders."""
        source = Path(os.path.normpath(self._origin / path))
        keeps_path = not os.path.isabs(path) and source.is_relative_to(self._origin)
        return source.relative_to(self._origin).as_posix() if keeps_path else source.name, source, keeps_path

    def _rules_in(self, path: str) -> Exclusions:
        """For a folder that the user has named, before its own ignore file."""
        name, folder, _ = self._name_of(path)
        heeds_git = self._spec.sends_folder and not self._is_asked_for
        return Exclusions.above(folder, _prefix(name), self._spec.exclude, self._origin, heeds_git=heeds_git)

    def _add_named(self, path: str) -> None:
        name, source, _ = self._name_of(path)
        if not name:
            raise UsageError(f"upload: {path!r} is the whole file system.")
        if not (os.path.isfile(source) or os.path.isdir(source)):
            raise UsageError(f"upload: {source} is neither a file nor a folder, nor a link to one.")
        if not os.access(source, os.R_OK):
            raise UsageError(f"upload: {source} can't be read.")
        self._found.needed.add(name)
        self._note_input(name, source)
        if os.path.isdir(source):
            self._add_folder(name, source, os.path.realpath(source), self._rules_in(path))
            if self._spec.project and source == self._origin / name:
                self._named_folders.add(name)
        else:
            self._add_file(name, source, os.path.realpath(source))

    def _add_matches(self, path: str, written: str) -> None:
        whole = Pattern(path)
        start = whole.fixed_start
        name, folder, keeps_path = self._name_of(start)
        matched, dropped = 0, len(self._found.left_out)
        if path and os.path.isdir(folder):
            rest = Pattern(str(PurePosixPath(*whole.parts[len(PurePosixPath(start).parts) :])))
            search = _Search(rest, keeps_path)
            matched = self._search(search, rest.start, name, folder, self._rules_in(start))
        if matched:
            return
        place = "" if os.path.isabs(path) else f" in {self._origin}"
        left_out = self._found.left_out[dropped:]
        but = f", but for what is sent only when named: {listed(left_out, 5)}" if left_out else ""
        raise UsageError(f"upload: nothing matches {written!r}{place}{but}.")

    def _search(self, search: "_Search", positions: Positions, name: str, folder: Path, rules: Exclusions) -> int:
        """Gives the number of matches."""
        rules, real, count = rules.entering(folder), os.path.realpath(folder), 0
        for entry in self._entries(name, folder):
            reached, inner = search.pattern.after(positions, entry.name), _prefix(name) + entry.name
            is_match, path = search.pattern.is_complete(reached), Path(entry.path)
            if not (is_match or (reached and os.path.isdir(path))) or self._leaves_out(inner, entry, rules):
                continue
            if is_match:
                count += 1
                arrives_as = inner if search.keeps_path else entry.name
                self._note_input(arrives_as, path)
                inside = rules if search.keeps_path else self._rules_in(entry.path)
                self._add_entry(arrives_as, entry, f"{real}/{entry.name}", inside)
            elif entry.is_symlink():
                self._found.left_out.append(inner)
            else:
                count += self._search(search, reached, inner, path, rules)
        return count

    def _add_folder(self, name: str, folder: Path, real: str, rules: Exclusions) -> None:
        self._real_paths.add(real)
        if name != ".":
            self._found.folders[name] = folder
        rules = rules.entering(folder)
        for entry in self._entries(name, folder):
            inner = _prefix(name) + entry.name
            if inner not in self._named_folders and not self._leaves_out(inner, entry, rules):
                if name == ".":
                    self._note_input(inner, Path(entry.path))
                self._add_entry(inner, entry, f"{real}/{entry.name}", rules)

    def _add_entry(self, name: str, entry: os.DirEntry[str], real: str, rules: Exclusions) -> None:
        path = Path(entry.path)
        if entry.is_symlink():
            self._links[name] = path
        elif entry.is_dir():
            self._add_folder(name, path, real, rules)
        elif not entry.is_file():
            self._found.skip(name, "it is neither a file nor a folder")
        elif not os.access(path, os.R_OK):
            self._found.skip(name, "it can't be read")
        else:
            self._add_file(name, path, real)

    def _add_file(self, name: str, path: Path, real: str) -> None:
        self._real_paths.add(real)
        self._found.files[name] = path

    def _follow(self, name: str, path: Path, above: tuple[str, ...]) -> None:
        real = os.path.realpath(path)
        if not os.path.exists(path):
            self._found.skip(name, "it is a broken link")
        elif real in above or Path(os.path.realpath(path.parent)).is_relative_to(real):
            self._found.skipped[name] = "it is a link to a folder that holds it"
        elif real not in self._real_paths:
            self._found.left_out.append(name)
        elif os.path.isfile(path):
            self._found.files[name] = path
        else:
            self._found.folders[name] = path
            for entry in self._entries(name, path):
                self._follow(f"{name}/{entry.name}", Path(entry.path), (*above, real))

    def _entries(self, name: str, folder: Path) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(folder) as entries:
                return sorted((each for each in entries if not is_qdecks(each.name)), key=lambda each: each.name)
        except OSError:
            self._found.skip(name, "it can't be read")
            return []

    def _leaves_out(self, name: str, entry: os.DirEntry[str], rules: Exclusions) -> bool:
        is_folder = entry.is_dir(follow_symlinks=False)
        if left_out := rules.leaves_out(name, Path(entry.path), is_folder=is_folder, is_named=self._is_named(name)):
            self._found.left_out.append(f"{name}/" if is_folder else name)
            if is_folder and os.path.lexists(f"{entry.path}/{RESULTS_MARKER}"):
                self._found.results.add(f"{name}/")
        return left_out

    def _is_named(self, name: str) -> bool:
        return False

    def _note_input(self, name: str, path: Path) -> None:
        if name != "." and self._found.inputs.setdefault(name, path) != path:
            raise _clash(name, self._found.inputs[name], path)

    def _check_program(self) -> None:
        """In a new folder, a job whose program stayed here could only fail."""
        program = self._spec.command[0] if self._spec.command else ""
        name = posixpath.normpath(posixpath.join(self._spec.subfolder, program))
        if "/" not in program or self._spec.workdir or name in self._found.files:
            return
        for missing in (*self._found.left_out, *self._found.skipped):
            if PurePosixPath(name).is_relative_to(missing):
                remedy = f"name {printable(name)} in upload to send it"
                raise UsageError(
                    f"upload: the program would not arrive, as {printable(missing)} is left out; {remedy}."
                )


class _TooLarge(Exception):
    def __init__(self, name: str) -> None:
        # The file that passed the limit.
        self.name = name


class _ScriptFolderSelector(_Selector):
    """Stops as soon as it has passed the limits. A file that the script or a key names counts towards neither."""

    def __init__(self, spec: JobSpec, named: NamedFiles, *, only_named: bool) -> None:
        super().__init__(spec)
        self._named, self._only_named = named, only_named
        self._asked_for: set[str] = set()
        self._bytes = self._files = 0

    def _is_named(self, name: str) -> bool:
        return self._named.covers(name)

    def _leaves_out(self, name: str, entry: os.DirEntry[str], rules: Exclusions) -> bool:
        if self._only_named and not (self._is_asked_for or self._is_named(name)):
            return True
        return super()._leaves_out(name, entry, rules)

    def _add_file(self, name: str, path: Path, real: str) -> None:
        super()._add_file(name, path, real)
        if self._is_asked_for:
            self._asked_for.add(name)
        if name not in self._named.inputs and name not in self._asked_for:
            self._bytes += _size_of(path)
            self._files += 1
        if self._bytes > MOST_BYTES or self._files > MOST_FILES:
            raise _TooLarge(name)


class _ProjectSelector(_Selector):
    def __init__(self, spec: JobSpec, tracked: Collection[str]) -> None:
        super().__init__(spec)
        # The folder that the job starts in must be there, even if git ignores all that it holds.
        wanted = map(PurePosixPath, filter(None, [*tracked, spec.subfolder]))
        self._outweigh_git = {str(each) for path in wanted for each in (path, *path.parents)}

    def _is_named(self, name: str) -> bool:
        return name in self._outweigh_git


def _select_project(spec: JobSpec, tracked: Collection[str]) -> Selection:
    folder = Path(spec.origin)
    if not folder.is_dir():
        raise UsageError(f"upload: the project's folder, {folder}, is gone.")
    why_not_all = None if (folder / PROJECT_FILE).is_file() else _why_not_a_project(folder)
    if why_not_all is None:
        return _ProjectSelector(spec, tracked).select()
    named = named_files(replace(spec, script=spec.script_text), folder)
    try:
        found = _ScriptFolderSelector(spec, named, only_named=True).select()
    except _TooLarge:
        raise UsageError(f"{folder} {why_not_all}; run this from a project's own folder.") from None
    found.left_out = [name for name in found.left_out if named.covers(name.rstrip("/"))]
    found.summary = f"{printable(str(folder))} {why_not_all}, so only the files that the command names go with it."
    return found


def _select_script_folder(spec: JobSpec) -> Selection:
    folder = Path(spec.origin)
    if not folder.is_dir():
        raise UsageError(f"upload: the script's folder, {folder}, is gone.")
    named, script = named_files(spec, folder), os.path.relpath(spec.source or "", folder)
    named.inputs.add(script)
    named.folders.update(map(str, PurePosixPath(script).parents))
    limits = f"more than {format_size(MOST_BYTES)} or {MOST_FILES:,} files"
    why_not_all = _why_not_a_project(folder)
    if why_not_all is None:
        try:
            found = _ScriptFolderSelector(spec, named, only_named=False).select()
        except _TooLarge:
            why_not_all = f"holds {limits}"
        else:
            if found.files.keys() - {script}:
                found.summary = f"The script's folder, {printable(str(folder))}, goes with it: {_contents(found)}."
            return found
    try:
        found = _ScriptFolderSelector(spec, named, only_named=True).select()
    except _TooLarge as error:
        large = printable(next(str(each) for each in PurePosixPath(error.name).parents if str(each) in named.inputs))
        raise UsageError(
            f"upload: the script names {large}/, and with that it needs {limits}. Say what to send with `upload`,"
            f" leave those files out with `--exclude '/{large}/*'`, or give a `workdir` that has them."
        ) from None
    found.summary = (
        f"{printable(str(folder))} {why_not_all}, so only the files that the script names go with it:"
        f" {_contents(found)}. Name any others in `upload`."
    )
    return found


def _why_not_a_project(folder: Path) -> str | None:
    real, home = folder.resolve(), Path.home().resolve()
    if home.is_relative_to(real):
        return "is your home folder" if home == real else "holds your home folder"
    if real.parent == home and real.name in ("Desktop", "Documents", "Downloads"):
        return "is not one project's folder"
    return "is shared with other users" if real.stat().st_mode & stat.S_ISVTX else None


def _contents(found: Selection) -> str:
    size = format_size(sum(map(_size_of, found.files.values())))
    names = [f"{name}/" if name in found.folders else name for name in found.inputs]
    return f"{plural(len(found.files), 'file')}, {size} ({listed(names, 8)})"


def _size_of(path: Path) -> int:
    try:
        return path.stat().st_size
    except OSError:
        return 0


@dataclass(frozen=True, slots=True)
class _Search:
    pattern: Pattern
    # Otherwise each match arrives under its base name.
    keeps_path: bool


def _prefix(name: str) -> str:
    return "" if name == "." else f"{name}/"


def _mentioned(spec: JobSpec) -> set[str]:
    """The words of the job that could be names in its folder."""
    texts = (*spec.command, *spec.args, *(spec.scratch.copy_in if spec.scratch else ()))
    words = (*texts, *re.split(r"""[\s=<;|&"'()]+""", " ".join([*texts, spec.script or spec.native or ""])))
    return {posixpath.normpath(posixpath.join(spec.subfolder, word)) for word in for_every_row(spec, words) if word}


def _goes_with_a_folder(name: str, inputs: dict[str, Path]) -> bool:
    for parent in PurePosixPath(name).parents:
        if folder := inputs.get(str(parent)):
            if folder / PurePosixPath(name).relative_to(parent) != inputs[name]:
                raise _clash(str(parent), folder, inputs[name])
            return True
    return False


def _clash(name: str, first: Path, second: Path) -> UsageError:
    return UsageError(f"upload: {first} and {second} would both need the name {name!r} in the job's folder.")
