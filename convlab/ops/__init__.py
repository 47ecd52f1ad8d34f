"""The convolutions and gather_rows as torch operators."""

# First, because importing torch registers the operators, which must not find a submodule half imported.
import torch  # noqa: F401
