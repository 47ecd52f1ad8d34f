"""The convolutions and gather_rows as torch operators."""
