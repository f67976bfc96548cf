"""The one windowed table that every tab uses."""
