"""Reads and checks the file of tasks that a job gives in place of a source's."""
