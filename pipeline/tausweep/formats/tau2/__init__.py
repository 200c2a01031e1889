"""Reads and writes the result files of τ²-bench and its relatives."""
