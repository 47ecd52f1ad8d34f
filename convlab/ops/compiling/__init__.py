"""`convlab.compile`: a traced graph of our fused layers and torch's own operators, for inputs of any size.

`model` and `function` are what users hold. Dynamo traces them, and `backend` hands each graph to `lowering`,
which takes the weights as constants and makes a `program`. `saving` and `loading` keep programs in a file.
"""
