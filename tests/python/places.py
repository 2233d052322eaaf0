"""Where the checkout and the build under test are."""

from pathlib import Path

import marquet

ROOT = Path(__file__).parents[2]
PACKAGE = Path(marquet.__file__).parent
COMMAND = PACKAGE / "bin" / "marquet"
