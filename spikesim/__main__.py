"""`python -m spikesim` is the `spikesim` command."""

import sys

from ._cli import main

sys.exit(main())
