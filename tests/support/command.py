from qdeck_backends.testing.command import *  # noqa: F403
