"""Real schedulers on this machine, for tests: `python -m tests.clusters up|down|status`."""
