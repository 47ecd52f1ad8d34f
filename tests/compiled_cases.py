"""Small models for the tests of convlab.compile, and what those ask of a compiled one."""

import copy

import torch
from torch import nn

from convlab.ops.compiling.sequence import LayerSequence


class Model(nn.Module):
    """Runs `function(self, …)`, with the other keywords as its layers."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function = function
        for name, layer in layers.items():
            setattr(self, name, layer)
        for module in self.modules():
            if hasattr(module, "running_var"):
                for tensor in (module.running_var, module.running_mean, module.weight, module.bias):
                    tensor.data.uniform_(0.5, 1.5)
        self.eval()

    def forward(self, *arguments, **keywords):
        return self.function(self, *arguments, **keywords)


def conv(inputs=8, outputs=8, **keywords):
    return nn.Conv2d(inputs, outputs, 3, padding=1, **keywords)


def plain():
    return nn.Sequential(conv(), nn.ReLU(), conv()).eval()


def image(size=6):
    return torch.randn(2, 8, size, size).contiguous(memory_format=torch.channels_last)


def assert_agrees(compiled, model, *arguments, **keywords):
    """Twice, as the second call reuses the workspace."""
    with torch.no_grad():
        expected = model(*copy.deepcopy(arguments), **keywords)
    for _ in range(2):
        result = compiled(*copy.deepcopy(arguments), **keywords)
        torch.testing.assert_close(result, expected, rtol=1e-4, atol=1e-4)


def graphs_of(compiled):
    return getattr(compiled, "forward", compiled)._backend.graphs


def programs_of(compiled):
    return [program for graph in graphs_of(compiled) for program, _ in graph.programs.values()]


def layers_of(compiled):
    return [fused.layer for program in programs_of(compiled) for fused in program.layers]


def sequences_of(compiled):
    graphs = (program._run.__self__.graph for program in programs_of(compiled))
    return [node.target for graph in graphs for node in graph.nodes if isinstance(node.target, LayerSequence)]
