"""Transports, job scripts, and one folder per scheduler."""
