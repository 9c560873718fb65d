"""The entry point of `python -m stanreg`."""

import sys

from stanreg.cli.main import main

sys.exit(main())
