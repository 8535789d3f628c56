"""The commands of `kpcamon`. Each imports what is heavy only when it runs."""
