"""Stage 3: which column of a table is the time, and what time each row has."""
