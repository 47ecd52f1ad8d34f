"""What the operators and the pipeline share. It imports neither, nor torch."""
