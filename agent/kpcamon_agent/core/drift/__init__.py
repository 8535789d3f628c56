"""Residuals → control charts, baseline, contributions and trend."""
