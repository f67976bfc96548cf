"""`python -m qdeck_tui`, the same as `qdeck`."""

from qdeck_tui.commands import main

main()
