"""`convlab.compile`: torch.compile with frozen weights, whose convolutions and linear layers take our plans.

`model` is the door, and `backend` takes each graph through the steps: `matching` finds the layers, `tuning`
times the ways to run each, Inductor compiles the rest, and `workspace` keeps the memory between calls.
"""
