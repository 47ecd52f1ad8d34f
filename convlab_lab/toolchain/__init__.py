"""Compilers: building, and reading flags, remarks and machine code."""
