"""Measurements of kpcamon beside its rivals. See docs/performance.md and docs/detection.md."""
