"""A history → the steps that stand for the healthy machine."""
