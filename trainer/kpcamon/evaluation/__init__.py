"""Models on histories: replay, back-test and compare."""
