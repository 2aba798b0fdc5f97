"""All that knows how a traced solve is compiled: the targets, their loops and barriers, and the caches of programs."""

import time

IMPORTED_AT = time.time()
"""A source file that is younger than this may not be the one that is running."""
