"""Baselines of an asset's own, which a person has accepted."""
