"""Loads the tasks, tools and prompts of each kind of benchmark."""
