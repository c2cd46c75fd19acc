"""`python -m jaxmt` is the `jaxmt` command."""

import sys

from jaxmt.cli import main

sys.exit(main())
