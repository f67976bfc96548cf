from qdeck_backends.testing.waiting import *  # noqa: F403
