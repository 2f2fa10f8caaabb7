"""`python -m pkport`."""

import sys

from pkport.cli.main import main

sys.exit(main())
