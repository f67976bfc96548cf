"""The job file's [scratch] table as sh."""

import posixpath
from collections.abc import Iterable, Sequence

from qdeck_backends.jobscript.dialect import Dialect
from qdeck_backends.jobscript.folders import SCRATCH_KEPT, SCRATCH_MARKER, SCRATCH_PREFIX, safe_name
from qdeck_backends.jobscript.library import function, library, settings
from qdeck_backends.jobscript.placeholders import Placeholders
from qdeck_backends.jobscript.quoting import digest, pattern_word, quote
from qdeck_backends.jobscript.rows import tasks_folder
from qdeck_store.errors import UsageError
from qdeck_store.jobfile.sweeps import for_every_row
from qdeck_store.spec import JobSpec, Parallel, Staging

# In the job's folder: what was saved although its own name was taken, in a folder for each run.
RESCUED = "qdeck-rescued"
CHECKPOINTS = "qdeck-checkpoints"


def patterns(spec: JobSpec, staging: Staging) -> list[str]:
    """The functions that say which files are copied."""
    return [
        caller("qdeck_inputs", _filled_words(spec, "copy_in", staging.copy_in)),
        caller("qdeck_outputs", _filled_words(spec, "copy_out", staging.copy_out or (".",))),
        caller("qdeck_checkpoints", _filled_words(spec, "checkpoint", staging.checkpoint)),
        caller("qdeck_uploads", map(quote, spec.inputs)),
        caller("qdeck_programs", _programs(spec)),
    ]


def lines(spec: JobSpec, staging: Staging, dialect: Dialect, root: str, is_launched: bool) -> list[str]:
    has_siblings = bool(spec.array) or spec.parallel is Parallel.SHARDS
    result = [
        f"qdeck_root={root} " + settings(prefix=SCRATCH_PREFIX, marker=SCRATCH_MARKER, kept=SCRATCH_KEPT),
        settings(rescued=RESCUED, keeps_all=not staging.copy_out, has_siblings=has_siblings, saves=None),
        settings(tasks=tasks_folder(spec)),
        *map(library, ("lists", "staging", "delivery", "results")),
    ]
    if has_store(spec):
        result += [
            f'qdeck_saves="$qdeck_store{"/shard-$QDECK_SHARD" if is_launched else ""}"',
            f'qdeck_program_stores="$QDECK_FOLDER/{CHECKPOINTS}/{program_name(spec)}"',
            settings(
                every=staging.checkpoint_every,
                fresh=spec.fresh,
                digest=digest(ascii((spec.inputs_digest, spec.script))),
            ),
            # Another sweep in this folder may have other values in the row of this number.
            *(['qdeck_digest=$qdeck_digest-$(echo "$QDECK_ROW" | cksum | tr " " -)'] if tasks_folder(spec) else []),
            function("qdeck_after_save", dialect.after_save or ":"),
            function("qdeck_find_checkpoints", dialect.find_checkpoints or ":"),
            function("qdeck_load_checkpoint", dialect.load_checkpoint or ":"),
            *map(library, ("checkpoints", "resuming")),
        ]
    return result


def has_store(spec: JobSpec) -> bool:
    """Whether a run leaves anything for the next: checkpoints, or the count of resubmits."""
    return bool(spec.scratch and (spec.scratch.checkpoint or spec.scratch.resubmit))


def store_name(spec: JobSpec) -> str:
    """Where checkpoints go in the job's folder: the same for a restart of any size, and another for other work."""
    return f"{CHECKPOINTS}/{program_name(spec)}" + (".$QDECK_TASK_ID" if spec.array else "")


def program_name(spec: JobSpec) -> str:
    """A file name that a job shares with its restarts."""
    program = (spec.command, spec.source or spec.script, sorted(spec.env.items()))
    return f"{safe_name(spec)}-{digest(ascii(program))}"


def caller(name: str, words: Iterable[str]) -> str:
    """A function that runs its arguments with these words after them."""
    return f'{name}() {{ "$@" {" ".join(words)}; }}'


def pattern_words(key: str, patterns: Iterable[str]) -> list[str]:
    _check_inside(key, patterns)
    return [pattern_word(posixpath.normpath(pattern)) for pattern in patterns]


def _filled_words(spec: JobSpec, key: str, patterns: Sequence[str]) -> list[str]:
    _check_inside(key, for_every_row(spec, patterns))
    return pattern_words(key, list(map(Placeholders(spec).as_variables, patterns)))


def _check_inside(key: str, patterns: Iterable[str]) -> None:
    for pattern in patterns:
        if not pattern or _leaves_folder(pattern):
            raise UsageError(f"[scratch] {key}: {pattern!r} must be a path inside the job's folder.")


def _programs(spec: JobSpec) -> list[str]:
    """The command's program, if it is a file in the job's folder."""
    programs = for_every_row(spec, spec.command[:1])
    if any("/" in each for each in programs) and not any(map(_leaves_folder, programs)):
        return [Placeholders(spec).word(posixpath.normpath(spec.command[0]))]
    return []


def _leaves_folder(path: str) -> bool:
    return path.startswith(("/", "~/")) or ".." in path.split("/")
