"""What workers run: each function makes a group's data, or sets a case up and says how to check it."""
