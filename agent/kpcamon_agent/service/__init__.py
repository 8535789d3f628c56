"""The running agent: link → backlog → inbox → fleet → metrics, with state on disk. One loop owns it all."""
