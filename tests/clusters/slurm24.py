"""A second Slurm cluster like the first, on Debian 13's release, 24.11."""

from tests.clusters import trixie
from tests.clusters.host import SYSTEM_PATH, write
from tests.clusters.slurm import Slurm
from tests.clusters.sshd import cluster_table

PACKAGES = ("slurmctld", "slurmd", "slurmdbd", "slurm-client")
PROGRAMS = ("usr/bin/s*", "usr/sbin/slurm*", f"{trixie.LIBRARIES}/slurm-wlm/*.so")


class Slurm24(Slurm):
    name = "slurm24"
    packages = (*Slurm.packages, "patchelf")
    cgroups = "CgroupPlugin=disabled\n"

    @property
    def release(self):
        return trixie.unpack(self.name, PACKAGES, PROGRAMS)

    @property
    def paths(self):
        return f"PluginDir={self.release / trixie.LIBRARIES}/slurm-wlm"

    def fetch(self):
        trixie.download(self.name, PACKAGES)

    def environment(self, bed):
        return super().environment(bed) | {"PATH": f"{self._programs()}:{SYSTEM_PATH}"}

    def mounts(self):
        # slurmd starts its helper by a path that is fixed when it is compiled.
        return {"/usr/sbin/slurmstepd": self.release / "usr/sbin/slurmstepd"}

    def publish(self, bed, env):
        lines = f"export SLURM_CONF={env['SLURM_CONF']} PATH={self._programs()}:$PATH\n"
        return cluster_table(bed, "slurm", setup=f". {write(bed.root / self.name / 'env.sh', lines)}")

    def _programs(self):
        return f"{self.release}/usr/bin:{self.release}/usr/sbin"


SERVICE = Slurm24()
