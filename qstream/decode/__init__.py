"""From a sender's bytes or a file's cells to samples: the parsers, and the one mapper."""
