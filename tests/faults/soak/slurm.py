"""Slurm's own tools, for jobs that qdeck didn't submit and for the truth about every job."""

import shlex
from collections import Counter, defaultdict

from qdeck_backends.testing.waiting import wait_until
from qdeck_store.jobfile.task_ranges import parse_tasks
from qdeck_store.states import State, array_state

STATES = {"COMPLETED": State.SUCCEEDED, "FAILED": State.FAILED, "CANCELLED": State.CANCELLED}


class Slurm:
    def __init__(self, bed, prefix):
        self.bed, self.prefix = bed, prefix

    def run(self, lines):
        return self.bed.ssh("slurm", lines).stdout

    def sbatch(self, kind, lines, *options):
        words = ["sbatch", "--parsable", "-o", "/dev/null", "-J", f"{self.prefix}-{kind}", *options, "--wrap", lines]
        return self.run(shlex.join(words)).strip()

    def requeue_one(self, code):
        """Only its second run may decide its outcome."""
        job_id = self.sbatch("requeued", f'[ "$SLURM_RESTART_COUNT" ] || sleep 120; exit {code}', "--requeue")
        wait_until(lambda: self.run(f"squeue -h -j {job_id} -o %T").strip() == "RUNNING")
        self.run(f"scontrol requeue {job_id}")
        wait_until(lambda: self.run(f"squeue -h -j {job_id} -o %T").strip() == "PENDING")
        self.run(f"scontrol update JobId={job_id} StartTime=now")

    def wait_until_forgotten(self, ids):
        wait_until(lambda: ids.isdisjoint(self.run("squeue -hr -t all -o %i").split()), timeout=300)

    def accounting(self):
        """sacct's name, state and exit code for each job and task."""
        # Without states, sacct leaves out what was killed before it was eligible to run.
        window = "-S now-1days -E now -s PD,R,BF,CA,CD,DL,F,NF,OOM,PR,TO"
        lines = self.run(f"SLURM_BITSTR_LEN=0 sacct -XnP {window} -o JobID%99,JobName%99,State,ExitCode")
        truth = {}
        for job_id, name, state, exit_code in (line.split("|") for line in lines.splitlines() if self.prefix in line):
            array, _, tasks = job_id.partition("_[")
            record = (name, STATES.get(state.split()[0], state), exit_code)
            if tasks:
                # Tasks that were killed as they waited share one line.
                truth = {f"{array}_{task}": record for task in parse_tasks(tasks.rstrip("]"))} | truth
            else:
                truth[job_id] = record
        return truth

    def disagreements(self, reader, replies):
        """`replies` says, for the name of each submit from qdeck, whether it was accepted, refused or is unknown."""
        truth = self.accounting()
        wholes = defaultdict(list)
        for job_id, (name, state, _) in truth.items():
            wholes[job_id.partition("_")[0], name].append(state)
        copies = Counter(name for _, name in wholes)
        for name, reply in replies.items():
            if copies[name] not in {"accepted": (1,), "refused": (0,), "unknown": (0, 1)}[reply]:
                yield f"{name} was {reply}, and Slurm has {copies[name]} of it"
        stored = [job for job in reader.jobs(states=list(State), unfold=True) if self.prefix in (job.name or "")]
        if len(stored) != len(truth):
            yield f"the store has {len(stored)} jobs and tasks, and Slurm {len(truth)}"
        by_id = {job.id: job for job in stored}
        for job_id, (name, state, exit_code) in truth.items():
            job = by_id.get(job_id)
            if job is None or (name in replies and reader.spec(job) is None):
                yield f"{job_id} ({name}) is lost, or not matched to its submit"
            elif job.state != state or (state is State.FAILED and f"{job.exit_code}:0" != exit_code):
                yield f"{job_id} ({name}) is {job.state} {job.exit_code}, and in Slurm {state} {exit_code}"
        for (job_id, name), states in wholes.items():
            if job := reader.find(f"hpc:{job_id}"):
                expected = array_state(Counter(states))
                outcomes = {each.new_state for each in reader.state_changes(job.uid) if each.new_state.is_final}
                if job.state != expected or outcomes - {expected}:
                    yield f"{job_id} ({name}) is {job.state} after {sorted(outcomes)}, and in Slurm {expected}"
