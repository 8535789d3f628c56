"""Stage 5: series → sensors, runs and chunks of rows."""
