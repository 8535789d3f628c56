"""What a start does to the charts of the core's `drift`."""
