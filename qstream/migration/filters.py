"""A filter in a format 1 checkpoint. Pickles had the same arrays, so the library reads them."""

from qstream.filters.format_1 import convert, convert_weights

__all__ = ["convert", "convert_weights"]
