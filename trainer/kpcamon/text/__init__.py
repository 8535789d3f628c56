"""Numbers, lists and tables as an engineer would write them."""
