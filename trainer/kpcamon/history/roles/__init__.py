"""Stage 4: the layout of a table. Which columns are tags, values and quality, and so its series."""
