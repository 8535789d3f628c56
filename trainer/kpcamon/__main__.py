import sys

from kpcamon.commands.cli import main

sys.exit(main())
