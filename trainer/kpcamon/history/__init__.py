"""History files and data frames → sensors, runs and chunks of rows. Start at `reader.open_history`.

Nothing is imported here, so that `layout` costs `--help` no table library.
"""
