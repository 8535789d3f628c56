"""Samples → steps → windows → scores → drift → alarm, on arrays. No sockets, files or clocks."""
