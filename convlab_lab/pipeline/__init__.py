"""What the Snakefile and its scripts call: which jobs exist, and running each."""
