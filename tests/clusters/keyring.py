"""A real Secret Service: GNOME's keyring daemon, on a D-Bus and in a home folder of each test's own."""

import os
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

from qdeck_backends.testing.waiting import wait_until
from tests.clusters.service import Programs

# With no service folders, nothing is started on demand: no second keyring and no dialog.
BUS = """\
<busconfig>
  <listen>unix:path={socket}</listen>
  <auth>EXTERNAL</auth>
  <policy context="default">
    <allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/>
  </policy>
</busconfig>
"""
LOGIN_KEYRING = "/org/freedesktop/secrets/collection/login"


class Keyring(Programs):
    """Only installs the programs: a test that locks its keyring can't share one."""

    name = "keyring"
    packages = ("gnome-keyring", "dbus-daemon", "dbus-bin", "libsecret-tools")


class SecretService:
    def __init__(self, folder):
        self.folder = folder
        self.env = {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={folder / 'bus'}"}
        self.own_env = {"PATH": os.environ["PATH"], "HOME": str(folder), "XDG_RUNTIME_DIR": str(folder), **self.env}

    def run(self, *argv):
        return subprocess.run(argv, env=self.own_env, capture_output=True, text=True, timeout=60)

    def call(self, method, argument):
        target = ("--dest=org.freedesktop.secrets", "/org/freedesktop/secrets")
        method = f"org.freedesktop.Secret.Service.{method}"
        return self.run("dbus-send", "--session", "--print-reply", *target, method, argument)

    def secrets(self):
        """What qdeck has stored, as a program that isn't qdeck reads it."""
        lines = self.run("secret-tool", "search", "--all", "service", "qdeck").stdout.splitlines()
        return {line.removeprefix("secret = ") for line in lines if line.startswith("secret = ")}

    def lock(self):
        self.call("Lock", f"array:objpath:{LOGIN_KEYRING}").check_returncode()


@contextmanager
def secret_service():
    with ExitStack() as stack:
        service = SecretService(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="qd-keyring-"))))

        def start(*argv, stdin=b""):
            quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
            process = stack.enter_context(subprocess.Popen(argv, env=service.own_env, stdin=subprocess.PIPE, **quiet))
            stack.callback(process.kill)
            process.stdin.write(stdin)
            process.stdin.close()

        (config := service.folder / "bus.conf").write_text(BUS.format(socket=service.folder / "bus"))
        start("dbus-daemon", "--nofork", f"--config-file={config}")
        wait_until((service.folder / "bus").exists, what="the bus")
        start("gnome-keyring-daemon", "--foreground", "--components=secrets", "--unlock", stdin=b"a test's password")
        wait_until(lambda: LOGIN_KEYRING in service.call("ReadAlias", "string:default").stdout, what="the keyring")
        yield service


SERVICE = Keyring()
