"""`python -m kpcamon_agent`, for when the command is not on PATH."""

from kpcamon_agent.cli import main

raise SystemExit(main())
