"""Many assets at once: a model for each, trained here or on a cluster."""
