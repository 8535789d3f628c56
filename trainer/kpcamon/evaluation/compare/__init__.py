"""What a new model would change."""
