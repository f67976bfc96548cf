"""GNU Octave, which runs the MATLAB plugin in its tests."""

from tests.clusters.service import Service


class Octave(Service):
    """Only installs the program. Debian has no smaller package with the interpreter."""

    name = "octave"
    packages = ("octave",)

    def start(self, bed):
        return {}


SERVICE = Octave()
