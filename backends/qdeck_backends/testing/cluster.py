"""One configured cluster, driven as a script would drive it."""

from qdeck_backends.testing.command import Qdeck, Record, Word
from qdeck_backends.testing.target import Target
from qdeck_backends.testing.waiting import wait_until


class Cluster:
    def __init__(self, target: Target, qdeck: Qdeck) -> None:
        self.target, self.qdeck, self.name = target, qdeck, target.name
        self.facts = qdeck.wait_for_health(self.name)

    def can(self, ability: str) -> bool:
        return ability in self.facts["abilities"]

    def takes(self, key: str) -> bool:
        return key in self.facts["submit_keys"]

    def submit(self, *arguments: Word) -> str:
        return self.qdeck.submit(self.name, *self.target.submit_options, *arguments)

    def sh(self, script: str, *options: Word) -> str:
        return self.submit(*options, "--", "sh", "-c", script)

    def sleeper(self, *options: Word) -> str:
        return self.sh("echo started; exec sleep 600", *options)

    def finish(self, ref: str, status: int = 0) -> Record:
        """Wait for the job with `qdeck wait`, check that command's exit status, and return the job."""
        done = self.qdeck.run("wait", ref, "--timeout", "170s", status=None)
        job = self.qdeck.job(ref)
        assert done.returncode == status, f"{done.stderr}\n{job}\n{self.logs(ref, '--stderr')}"
        return job

    def logs(self, ref: str, *options: Word) -> str:
        return self.qdeck.run("logs", ref, *options, status=None).stdout

    def wait_for_log(self, ref: str, text: str, *options: Word) -> str:
        """Return the log once it holds `text`."""

        def complaint() -> str:
            return f"{text!r} in {self.qdeck.run('logs', ref, *options, status=None)} of {self.qdeck.job(ref)}"

        return wait_until(lambda: log if text in (log := self.logs(ref, *options)) else None, 90, complaint)

    def rows(self, *options: Word) -> list[Record]:
        return list(self.qdeck.json("jobs", "-c", self.name, *options))

    def tasks(self, ref: str) -> dict[int, Record]:
        """An array's tasks, by task id."""
        return {int(row["task_id"]): row for row in self.rows("--all", "--tasks") if row["parent"] == ref}

    def refused(self, *arguments: Word, naming: str) -> None:
        """Check that a command fails with a short message, which holds one of the `naming` words."""
        done = self.qdeck.run(*arguments, status=None)
        assert done.returncode in (1, 2), done
        assert 1 <= len(done.stderr.strip().splitlines()) <= 3, done
        assert any(word in done.stderr.lower() for word in naming.split("|")), done

    def refuses_key(self, key: str, *arguments: Word) -> None:
        """Check that a submit which uses `key` is refused by that name, and that nothing is queued."""
        self.refused("submit", "-c", self.name, "--name", "refused", *arguments, naming=key)
        assert "refused" not in [row["name"] for row in self.rows("--all")]
