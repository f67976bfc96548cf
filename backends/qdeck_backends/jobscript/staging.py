"""The job file's [scratch] table as sh."""

import posixpath
from collections.abc import Iterable

from qdeck_backends.jobscript.command import digest
from qdeck_backends.jobscript.folders import SCRATCH_KEPT, SCRATCH_MARKER, SCRATCH_PREFIX, safe_name
from qdeck_backends.jobscript.library import library, settings
from qdeck_backends.jobscript.quoting import pattern_word, quote
from qdeck_store.errors import UsageError
from qdeck_store.spec import JobSpec, Staging


def lines(spec: JobSpec, staging: Staging, root: str, is_launched: bool) -> list[str]:
    result = [
        f"qdeck_root={root} " + settings(prefix=SCRATCH_PREFIX, marker=SCRATCH_MARKER, kept=SCRATCH_KEPT),
        _caller("qdeck_inputs", _patterns("copy_in", staging.copy_in)),
        _caller("qdeck_uploads", _uploads(spec)),
        _caller("qdeck_outputs", _patterns("copy_out", staging.copy_out)),
        library("staging"),
    ]
    if staging.checkpoint:
        result += [
            _caller("qdeck_checkpoints", _patterns("checkpoint", staging.checkpoint)),
            f'qdeck_saves="$qdeck_store{"/shard-$QDECK_SHARD" * is_launched}" qdeck_every={staging.checkpoint_every}',
            library("checkpoints"),
        ]
    return result


def store_name(spec: JobSpec) -> str:
    """Where checkpoints go in the job's folder: the same for a restart of any size, and another for other work."""
    program = (spec.command, spec.source or spec.script, sorted(spec.env.items()))
    return f"qdeck-checkpoints/{safe_name(spec)}-{digest(ascii(program))}" + (".$QDECK_TASK_ID" if spec.array else "")


def _caller(name: str, words: Iterable[str]) -> str:
    return f'{name}() {{ "$1" {" ".join(words)}; }}'


def _patterns(key: str, patterns: Iterable[str]) -> list[str]:
    for pattern in patterns:
        if not pattern or _leaves_folder(pattern):
            raise UsageError(f"[scratch] {key}: {pattern!r} must be a path inside the job's folder.")
    return [pattern_word(posixpath.normpath(pattern)) for pattern in patterns]


def _uploads(spec: JobSpec) -> list[str]:
    """What the command can be expected to need beside `copy_in`: the uploads, and itself."""
    paths = map(posixpath.normpath, spec.upload)
    names = [posixpath.basename(path) if _leaves_folder(path) else path for path in paths]
    words = ["*" if name == "." else pattern_word(name) for name in names if name not in ("", "..")]
    if spec.command and "/" in spec.command[0] and not _leaves_folder(spec.command[0]):
        words.append(quote(posixpath.normpath(spec.command[0])))
    return words


def _leaves_folder(path: str) -> bool:
    return path.startswith(("/", "~/")) or ".." in path.split("/")
