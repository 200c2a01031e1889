"""Presents results to people: in the terminal, as an HTML page, and in the transcript viewer."""
