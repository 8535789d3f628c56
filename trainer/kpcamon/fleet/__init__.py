"""Many assets at once: a model for each, and what a rollout of one would change."""
