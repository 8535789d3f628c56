"""Control limits for the charts of the core's `drift`."""
