"""Stage 5: what kind of sensor each tag is, and which numbers its cells stand for."""
