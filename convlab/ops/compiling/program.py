"""A lowered graph, ready to run at any size from any thread."""

from typing import Any

import torch
from torch.fx import Graph, GraphModule

from convlab.ops.compiling.fused import FusedLayer
from convlab.ops.compiling.sequence import with_sequences
from convlab.ops.compiling.shared import Shared
from convlab.ops.compiling.workspace import Workspace


class Program:
    """The graph takes a workspace and the list of inputs. Its `get_attr` nodes name the constants."""

    def __init__(self, graph: Graph, constants: dict[str, Any], shared: Shared) -> None:
        self.graph, self._idle = graph, shared.idle_workspaces
        self.constants = {node.target: constants[node.target] for node in graph.find_nodes(op="get_attr")}
        self.layers = [node.target for node in graph.nodes if isinstance(node.target, FusedLayer)]
        self._run = GraphModule(self.constants, with_sequences(graph, shared)).forward

    def __call__(self, inputs: list[Any]) -> Any:
        try:
            workspace = self._idle.pop()
        except IndexError:
            workspace = Workspace()
        if torch.is_grad_enabled():
            with torch.no_grad():
                results = self._run(workspace, inputs)
        else:
            results = self._run(workspace, inputs)
        workspace.end_run()
        self._idle.append(workspace)  # after an exception it is dropped, as it may be half filled
        return results
