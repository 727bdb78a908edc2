"""The router on samples that are all at hand: `replay`, `history`, `Pipeline` and `forecast`."""
