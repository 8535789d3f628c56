"""Readings to residuals: what each sensor should read, and how far it may stray from that."""
