"""A small, fixed domain that uses all five checks. Tests script models against it."""
