"""What people type at: the dashboard and the commands."""
