"""How a job is shown, and what can be done to it."""
