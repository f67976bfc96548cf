"""OpenSSH's server as the login host of every scheduler, with an ssh config that names the accounts."""

import shutil
import signal

from tests.clusters.accounts import SHELLS
from tests.clusters.host import run, write
from tests.clusters.service import Service

# All that the tcsh account finds outside a login shell.
BARE_COMMANDS = ("sh", "bash", "tcsh", "cat", "env", "id")

SERVER = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host_key
AuthorizedKeysFile {folder}/client_key.pub
AllowUsers {users}
PidFile none
UsePAM no
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserEnvironment yes
MaxSessions 10
MaxStartups 100
Subsystem sftp internal-sftp
Match User {tcsh_user}
  SetEnv PATH={folder}/bare
"""
CLIENT = """\
Host {account}
  HostName 127.0.0.1
  Port {port}
  User {user}
  IdentityFile {folder}/client_key
  IdentitiesOnly yes
  UserKnownHostsFile {folder}/known_hosts
  StrictHostKeyChecking yes
"""


class Sshd(Service):
    name = "sshd"
    packages = ("openssh-server", "openssh-client")

    def start(self, bed):
        folder, port = bed.root / self.name, bed.port("sshd")
        for key in ("host_key", "client_key"):
            run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", folder / key])
        write(folder / "known_hosts", f"[127.0.0.1]:{port} {(folder / 'host_key.pub').read_text()}")
        (folder / "bare").mkdir()
        for command in BARE_COMMANDS:
            (folder / "bare" / command).symlink_to(shutil.which(command, path="/usr/bin:/bin"))
        users = " ".join(map(bed.user, SHELLS))
        server = SERVER.format(port=port, folder=folder, users=users, tcsh_user=bed.user("lab-tcsh"))
        hosts = [CLIENT.format(account=each, port=port, user=bed.user(each), folder=folder) for each in SHELLS]
        write(bed.ssh_config, "\n".join(hosts))
        bed.export(bed.loopback_env())

        run(["mkdir", "-p", "/run/sshd"])
        command = ["/usr/sbin/sshd", "-D", "-e", "-f", write(folder / "sshd_config", server)]
        bed.spawn(self.name, command, stop=signal.SIGKILL)
        ready = f"ssh -n -F {bed.ssh_config} -o BatchMode=yes lab true"
        bed.wait_for(self.name, ready)
        files = {name: str(folder / name) for name in ("client_key", "host_key", "known_hosts")}
        return {"controller": self.name, "ready": ready, "port": port, **files}


def cluster_table(bed, scheduler, **more):
    """The qdeck settings for a scheduler behind this login host."""
    scratch = {"scratch": [str(bed.scratch), str(bed.shared)], "shared_scratch": [str(bed.shared)]}
    return {"scheduler": scheduler, "host": "lab", "ssh_config": str(bed.ssh_config), **scratch, **more}


SERVICE = Sshd()
