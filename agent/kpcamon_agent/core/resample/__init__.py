"""Samples → steps, with holds and reordering."""
