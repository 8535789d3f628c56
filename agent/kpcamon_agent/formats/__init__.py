"""What is stored: each format's schema, and its migrations from older versions."""
