"""oneDNN with its weights packed beforehand, as torch.compile's freezing does."""

from functools import partial

import torch

from convlab.convolution.conv_data import ConvData
from convlab.convolution.torch_conv import tensors
from convlab.measure.model import CaseSkipped, Context, Subject


def prepacked(data: ConvData, context: Context) -> Subject:
    workload = data.workload
    if not torch.backends.mkldnn.is_available():
        raise CaseSkipped("this torch has no oneDNN")
    input, weight, bias = tensors(data, context, "channels_last")
    options = (
        [margin for margin, _ in workload.margins],
        workload.strides,
        workload.dilations,
        workload.groups,
    )
    packed = torch.ops.mkldnn._reorder_convolution_weight(weight, *options, list(input.shape))
    convolution = torch.ops.mkldnn._convolution_pointwise.default
    return data.subject(
        partial(convolution, input, packed, bias, *options, "none", [], ""),
        least_tolerance=1e-5,
        foreign=True,
    )
