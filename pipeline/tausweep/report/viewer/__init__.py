"""`tausweep view`: pages that are rendered on the server, and hold no script."""
