"""One module for each way of storing a dataset. Each returns a `Layout`."""
