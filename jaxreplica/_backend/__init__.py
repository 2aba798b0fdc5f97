"""All that knows how a traced solve is compiled: the targets, their loops and barriers, and the caches of programs."""
