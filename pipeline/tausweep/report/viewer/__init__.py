"""Serves `tausweep view`, whose pages are rendered on the server and hold no script."""
