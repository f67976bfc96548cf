"""One suite that every scheduler passes, through the real `qdeck` command."""
