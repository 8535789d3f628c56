import sys

from kpcamon.cli import main

sys.exit(main())
