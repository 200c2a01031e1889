"""Upstream's result files, in and out; and chat JSONL."""
