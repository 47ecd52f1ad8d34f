"""conv2d, conv1d and gather_rows as torch operators."""
