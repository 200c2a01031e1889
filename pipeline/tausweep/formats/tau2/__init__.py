"""The result files of τ²-bench and its relatives, read and written."""
