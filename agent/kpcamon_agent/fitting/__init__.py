"""Rows → a detector, with NumPy alone. Training uses it, and so does a gateway that upgrades a model."""
