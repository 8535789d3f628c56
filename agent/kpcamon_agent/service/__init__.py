"""The running agent: messages → fleet → metrics, with state on disk. One loop owns it all."""
