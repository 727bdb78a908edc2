"""The live page: its files, its JSON, and who may read them."""
