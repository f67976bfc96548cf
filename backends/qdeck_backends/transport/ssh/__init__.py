"""Links over SSH: asyncssh, or the system's ssh where that can do more."""
