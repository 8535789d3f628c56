"""Stage 1: bytes → a header and blocks of text cells."""
