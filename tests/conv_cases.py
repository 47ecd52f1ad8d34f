"""Seeded random calls of the six convolution functions, and what the tests compare them with."""

import torch

import convlab


def functions(weight, transposed):
    """Ours and torch's."""
    name = f"conv{'_transpose' * transposed}{weight.dim() - 2}d"
    return getattr(convlab, name), getattr(torch, name)


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def random_tensor(rng, shape, dtype):
    """Contiguous, channels-last, transposed, or a view whose gaps hold NaN to expose stray reads."""
    layout = rng.choice(["contiguous"] * 4 + ["channels-last"] * 3 + ["transposed", "cropped", "stepped"])
    values = torch.randn(shape, dtype=dtype)
    if layout == "channels-last":
        return channels_last(values)
    if layout == "transposed":
        return values.mT.contiguous().mT
    if layout == "contiguous":
        return values
    step = 2 if layout == "stepped" else 1
    whole = torch.full([step * size + 2 for size in shape], torch.nan, dtype=dtype)
    return whole[tuple(slice(1, 1 + step * size, step) for size in shape)].copy_(values)


def random_call(rng, algorithm, transposed):
    """The input, weight and bias, and the other arguments by name, of a call that the algorithm can do."""
    dims = rng.choice([1, 2, 2] if algorithm == "fft" else [1, 2, 2, 3])
    groups = 1 if algorithm == "winograd" else rng.choice([1, 1, 2, 3, 16, 19])
    inputs, outputs = rng.choice([(1, 1), (1, 1), (1, 1), (1, 2), (3, 2), (5, 1)])
    if algorithm == "winograd" or (groups < 4 and algorithm != "fft" and rng.random() < 0.6):
        inputs, outputs = (rng.choice([16, rng.randint(1, 40), rng.randint(1, 80 // dims)]) for _ in range(2))
    longest = 19 if inputs * outputs < 10 and dims < 3 else 12 // dims
    kernel = [rng.choice([1, 2, 3, 3, 5, rng.randint(1, longest)]) for _ in range(dims)]
    plain = rng.random() < 0.4
    strided = not plain and (algorithm != "fft" or transposed)
    stride = [rng.choice([1, 2, 2, 3]) if strided else 1 for _ in range(dims)]
    dilation = [1 if plain else rng.choice([1, 1, 2, 3]) for _ in range(dims)]
    if algorithm == "winograd":
        kernel[-1] = max(kernel[-1], stride[-1] + 1)
        dilation[-1] = dilation[-1] if stride[-1] == 1 else 1
    pads = [rng.choice([0, taps // 2, rng.randint(0, 12 // dims)]) for taps in kernel]
    extra = [rng.randint(1, rng.choice([3, 30 if dims < 3 else 7])) for _ in range(dims)]
    if groups * max(inputs, outputs) < 10 and rng.random() < 0.5:
        extra[-1] = rng.randint(30, [6000, 300, 60][dims - 1])
    options = {
        "stride": stride,
        "padding": rng.choice([pads, tuple(pads)]),
        "dilation": dilation,
        "groups": groups,
    }
    spans = [spacing * (taps - 1) + 1 for taps, spacing in zip(kernel, dilation, strict=True)]
    if transposed:
        size = [
            max(0, 2 * pad - span + 1) + 1 + more for span, pad, more in zip(spans, pads, extra, strict=True)
        ]
        options["output_padding"] = [rng.randrange(step) for step in stride]
    else:
        size = [max(1, span - 2 * pad) + more for span, pad, more in zip(spans, pads, extra, strict=True)]
        if max(stride) == 1 and rng.random() < 0.3:
            options["padding"] = "same"
    dtype = torch.float32 if algorithm == "winograd" else rng.choice([torch.float32] * 3 + [torch.float64])
    input = random_tensor(rng, [rng.randint(1, 3), groups * inputs, *size], dtype)
    channels = [groups * inputs, outputs] if transposed else [groups * outputs, inputs]
    bias = rng.choice([None, torch.randn(2 * groups * outputs, dtype=dtype)[::2]])
    return (
        input[0] if rng.random() < 0.1 else input,
        random_tensor(rng, [*channels, *kernel], dtype),
        bias,
    ), options


def in_order(options):
    """As the functions take them."""
    last = ("output_padding", "groups", "dilation") if "output_padding" in options else ("dilation", "groups")
    return tuple(options[name] for name in ("stride", "padding", *last))


def in_float64(tensors):
    return [None if tensor is None else tensor.detach().double() for tensor in tensors]


def relative_error(result, reference):
    return ((result - reference).abs().max() / reference.abs().max().clamp(min=1e-30)).item()
