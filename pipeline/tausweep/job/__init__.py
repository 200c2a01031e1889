"""Reads and validates a job, and lists the cells that it describes."""
