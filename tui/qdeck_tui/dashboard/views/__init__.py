"""The tabs. Each is imported when it is first shown."""
