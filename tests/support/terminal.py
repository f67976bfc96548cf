from qdeck_backends.testing.terminal import *  # noqa: F403
