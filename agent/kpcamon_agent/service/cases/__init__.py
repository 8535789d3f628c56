"""Cases: the readings around each alarm, from memory to disk."""
