"""The Ray executor, and a sweep's Prometheus metrics."""
