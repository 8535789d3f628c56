"""`kpcamon demo`: the whole path from history to alarm, on a simulated pump."""
