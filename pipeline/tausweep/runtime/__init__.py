"""The plan, the scheduler, and the playing of one unit of work. Nothing here imports Ray."""
