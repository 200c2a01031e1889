"""Loads and checks a lab's own code, and lets it take part in an episode."""
