"""Checks with a few paid calls that each of a job's models can play its role."""
