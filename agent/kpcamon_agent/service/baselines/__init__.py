"""Baselines of an asset's own: those that an operator accepts, and the first one of a new asset."""
