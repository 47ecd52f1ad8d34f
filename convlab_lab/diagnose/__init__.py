"""Searches that build, time and decide."""
