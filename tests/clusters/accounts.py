"""The bed's three accounts, each known to tests by its ssh alias."""

import shutil

from tests.clusters.host import CACHE, locked, run, write

SHELLS = {"lab": "/bin/bash", "lab-other": "/bin/bash", "lab-tcsh": "/bin/tcsh"}


def create(bed):
    with locked(CACHE / "accounts.lock"):
        for account, shell in SHELLS.items():
            user, home = bed.user(account), bed.home(account)
            if not _exists(user):
                # Group tty lets HTCondor's per-job sshd open terminals whatever the options of /dev/pts.
                run(["useradd", "-M", "-U", "-d", home, "-s", shell, "-p", "*", "-G", "tty", user])
            (home / ".ssh").mkdir(parents=True, exist_ok=True)
            for folder in (home, home / ".ssh"):
                shutil.chown(folder, user, user)
    noisy = bed.home("lab-tcsh")
    write(noisy / ".cshrc", 'echo "*** Maintenance on Friday. You are using 93% of your quota. ***"\n')
    write(noisy / ".login", 'echo "Loading the default modules"\nsetenv PATH /usr/bin:/bin\n')


def remove(bed):
    with locked(CACHE / "accounts.lock"):
        for user in filter(_exists, map(bed.user, SHELLS)):
            run(["userdel", "--force", user])


def _exists(user):
    return run(["getent", "passwd", user], check=False).returncode == 0
