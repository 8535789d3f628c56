"""Stage 2: text cells or a typed frame → tables, whose cells are numbers and words."""
