"""Convolutions to time: `cases` plans them as plain data, and workers run the other modules."""
