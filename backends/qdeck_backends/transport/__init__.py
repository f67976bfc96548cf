"""Running commands and moving files, on this machine or over SSH."""
