"""Answers worked out from the store alone, the same for the dashboard, the commands and alerts."""
