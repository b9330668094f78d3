"""`python -m tensoregg`, which is the `tensoregg` command."""

import sys

from tensoregg.cli import main

sys.exit(main())
