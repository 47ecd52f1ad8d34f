"""oneDNN with its weights packed beforehand, as torch.compile's freezing does."""

from functools import partial

import torch

from convlab.ops.torch_private import packed_onednn_operators
from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.convolution.torch_conv import tensors, window
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, Context, Subject


def prepacked(data: ConvData, context: Context) -> Subject:
    """With packed weights torch computes in channels-last, whatever the input's layout."""
    workload = data.workload
    if not torch.backends.mkldnn.is_available():
        raise CaseSkipped("this torch has no oneDNN")
    input, weight, bias = tensors(data, context, "channels_last")
    stride, padding, dilation, groups = window(workload, len(workload.kernel))
    options = [padding, stride, dilation, groups]
    pack, convolve = packed_onednn_operators(workload.transposed)
    if workload.transposed:
        options.insert(1, workload.extras)
    try:
        packed = pack(weight, *options, list(input.shape))
    except RuntimeError as error:
        raise CaseFailed(error) from error
    call = partial(convolve.default, input, packed, bias, *options, "none", [], "")
    return data.subject(call, least_tolerance=1e-5, foreign=True)
