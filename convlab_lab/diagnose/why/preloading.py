"""Imported by the server when `compile` is to be tried, so that each round's worker need not import it."""

import convlab.ops.compiling.model  # noqa: F401
from convlab.ops.torch_private import import_dynamo

import_dynamo()
