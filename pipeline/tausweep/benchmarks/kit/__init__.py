"""Makes a benchmark of a domain that is given as state, tools and faults."""
