"""The bytes of qstream's own messages, checkpoints and tables of results."""
