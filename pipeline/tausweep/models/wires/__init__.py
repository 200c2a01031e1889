"""One module for each way of reaching a model."""
