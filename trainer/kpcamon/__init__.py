"""The workstation half of kpcamon: learn a machine from its history."""
