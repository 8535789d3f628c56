"""Samples → steps → residuals → T², SPE and drift → alarm, on arrays. No sockets, files or clocks."""
