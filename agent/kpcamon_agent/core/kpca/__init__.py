"""Steps → scores, expected readings, T² and SPE."""
