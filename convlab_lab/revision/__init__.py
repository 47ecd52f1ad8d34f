"""Copies of a git repository at a revision, which share no code with the working tree."""
