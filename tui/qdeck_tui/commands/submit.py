"""`qdeck submit` and `qdeck where`."""

import os
from pathlib import Path
from typing import Any

import click

from qdeck import submitting
from qdeck.fields import job_fields
from qdeck.freshness import polled
from qdeck.session import Session
from qdeck_store.answers import Fit
from qdeck_store.errors import UsageError
from qdeck_store.forms import normal_key
from qdeck_store.jobfile.building import JOB_SECTIONS, STAGING_FIELDS, JobFile, read_job_file, remote_file
from qdeck_store.spec import JobSpec
from qdeck_tui.commands.field_options import field_options, typed
from qdeck_tui.commands.options import F, cluster_option, cluster_option_for, json_option
from qdeck_tui.commands.output import ProgressBar, print_exactly, print_json, print_object, print_table, say, warn
from qdeck_tui.commands.session import open_session

FLAG_SECTIONS = {
    title: [each for each in fields if each.name not in ("command", "native", "scratch")]
    for title, fields in (JOB_SECTIONS | {"Scratch and checkpoints": STAGING_FIELDS}).items()
}
_AFTER_DASHES = "qdeck.after_dashes"
_WIDEST_FLAG = 22


class TakesCommand(click.Command):
    """Everything after `--` is the job's command or its script's arguments, however much it looks like an option."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        if "--" in args:
            args, ctx.meta[_AFTER_DASHES] = args[: args.index("--")], args[args.index("--") + 1 :]
        try:
            return super().parse_args(ctx, args)
        except click.NoSuchOption as error:
            raise click.UsageError(f"{error.format_message()} Put `--` before the job's own options.", ctx) from None

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        rows = {each.name: row for each in options if (row := each.get_help_record(ctx))}
        sections = {title: [rows.pop(each.name) for each in fields] for title, fields in FLAG_SECTIONS.items()}
        for title, section in {"Options": list(rows.values()), **sections}.items():
            with formatter.section(title):
                formatter.write_dl(section, col_max=_WIDEST_FLAG)


def _job_options(function: F) -> F:
    function = click.argument("words", nargs=-1, metavar="(FILE [ARGS]... | -- COMMAND...)")(json_option(function))
    return field_options(field for fields in FLAG_SECTIONS.values() for field in fields)(function)


def submit_options(function: F) -> F:
    dry_run = click.option("--dry-run", is_flag=True, help="Print exactly what would be sent, and send nothing.")
    cluster = cluster_option_for(
        "The cluster to run it on. With `auto`, it goes to the queue that `qdeck where` ranks first."
    )
    return cluster(dry_run(_job_options(function)))


@click.command(cls=TakesCommand)
@submit_options
def submit(cluster: str | None, dry_run: bool, words: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Submit a job, and print its REF.

    Give a FILE, or a command after `--`. FILE is a TOML job file, or a script written for the scheduler, whose
    directives are honoured. Flags override what the file says. A file that makes several jobs prints a REF for each.

    A script's ARGS follow its name. Put `--` before any that start with a dash. CLUSTER:PATH names a script on the
    cluster, which runs from its own folder.

    If the command exits with 3, the job may have arrived, so don't submit it again. The daemon keeps looking for it,
    and `qdeck jobs` says how the search went.

    \b
    Examples:
      qdeck submit -c hpc --slots 4 --time 2h -- ./simulate --steps 1000
      qdeck submit -c hpc --array 1-50 job.toml
      qdeck submit -c hpc --gpus a100:2 job.sh a b -- --epochs 3
      qdeck submit hpc:proj/run.sbatch a b
    """
    request = read_job(words, flags)
    session = open_session()
    if submitted := send(session, request, cluster, dry_run=dry_run, as_json=as_json):
        print_refs(session, submitted, as_json=as_json)


def send(
    session: Session, request: submitting.JobRequest, cluster: str | None, *, dry_run: bool, as_json: bool
) -> submitting.Submitted | None:
    return send_spec(session, *request.on(session, cluster), dry_run=dry_run, as_json=as_json)


def send_spec(
    session: Session, name: str, spec: JobSpec, *, dry_run: bool, as_json: bool
) -> submitting.Submitted | None:
    if dry_run:
        preview = submitting.preview(session, name, spec).removesuffix("\n")
        if as_json:
            print_object({"cluster": name, "preview": preview})
        else:
            print_exactly(f"{preview}\n")
        return None
    with ProgressBar() as progress:
        submitted = submitting.submit(session, name, spec, progress)
    for note in submitted.notes:
        warn(note)
    return submitted


def print_refs(session: Session, submitted: submitting.Submitted, *, as_json: bool) -> None:
    if as_json:
        clusters = polled(session, submitted.jobs[0].cluster)
        print_json(job_fields(job, clusters) for job in submitted.jobs)
    else:
        for job in submitted.jobs:
            say(job.ref)
    submitted.raise_if_rejected()


@click.command(cls=TakesCommand)
@cluster_option
@_job_options
@click.pass_context
def where(context: click.Context, /, cluster: str | None, words: tuple[str, ...], as_json: bool, **flags: Any) -> None:
    """Show which queues could run a job, and how soon.

    It takes what `qdeck submit` takes, but needs no command. For each queue, it says whether the job fits now, would
    wait, or could never run. It goes by the free nodes, your limits and the scheduler's own estimate. It exits with 1
    if no queue could ever run the job.

    \b
    Examples:
      qdeck where --gpus 1 --memory 32G --time 8h
      qdeck where job.sbatch
    """
    ranking = submitting.where(open_session(), read_job(words, flags, needs_program=False), cluster)
    if as_json:
        print_json(ranking)
    else:
        rows = ((each.cluster, each.pool, each.fit, each.slots_free, each.slots_waiting, each.why) for each in ranking)
        print_table(("CLUSTER", "QUEUE", "FIT", "FREE", "WAITING", "WHY"), rows, empty="No queue is known.")
    context.exit(1 if all(each.fit is Fit.NEVER for each in ranking) else 0)


def read_job(words: tuple[str, ...], flags: dict[str, Any], *, needs_program: bool = True) -> submitting.JobRequest:
    after_dashes: list[str] = click.get_current_context().meta.get(_AFTER_DASHES, [])
    values = typed(flags)
    if needs_program and not (words or after_dashes or "script" in values):
        raise UsageError("Give a job file or a script, or a command after `--`.")
    file, arguments = JobFile({}, Path.cwd()), list(words)
    if words and ("script" not in values or words[0].lower().endswith(".toml")):
        file = _read_file(arguments.pop(0))
    written = {normal_key(key) for table in (values, file.values, *file.overrides.values()) for key in table}
    has_script = not written.isdisjoint({"script", "native"})
    if arguments and not has_script:
        raise UsageError("Give one FILE. To run a command with arguments, put `--` before the command.")
    # A command after `--` takes the place of a TOML file's `script`, but no command starts with a dash.
    replaces_script = after_dashes and not (arguments or "script" in values or "native" in written)
    if after_dashes and (not has_script or (replaces_script and not after_dashes[0].startswith("-"))):
        values["command"] = after_dashes
    elif arguments or after_dashes:
        values["args"] = [*values.get("args", ()), *arguments, *after_dashes]
    return submitting.JobRequest.over(file, values)


def _read_file(word: str) -> JobFile:
    if not (os.path.exists(word) or remote_file(word) or "." in word or "/" in word):
        raise UsageError(f"There is no file {word!r}; to run a command, put `--` before it.")
    return read_job_file(Path(word))
