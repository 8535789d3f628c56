"""Models on histories: replay and compare."""
