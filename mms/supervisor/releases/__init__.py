"""Which versions of a model run and get requests, and how that changes."""
