"""Whole operations, put together from the other packages."""
