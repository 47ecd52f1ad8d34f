"""The layouts in which an inference engine may take its input and give its output."""

from collections.abc import Callable

import numpy as np

from convlab_lab.convolution.choosing import fastest
from convlab_lab.convolution.conv_data import ConvData, placed
from convlab_lab.measure.subject import CaseFailed, Context, Subject

Order = list[int]  # of axes
# Takes the input, the output, and the order that puts their axes as torch has them. Returns what runs once.
Engine = Callable[[np.ndarray, np.ndarray, Order], Callable[[], object]]


def inverse(order: Order) -> Order:
    return [order.index(axis) for axis in range(len(order))]


def in_best_layout(
    data: ConvData,
    context: Context,
    engine: Engine,
    refusals: tuple[type[Exception], ...],
    tries_both: bool = True,
) -> Subject:
    """The engine reads its input where it lies, and writes to an output that is already there."""
    axes = list(range(data.input.ndim))
    orders = {"contiguous": axes, "channels_last": [0, *axes[2:], 1]}

    def make_call(layout: str) -> Callable[[], np.ndarray]:
        blank = np.full(data.answer.shape, np.nan, np.float32)  # shows an output that was never written
        input, output = (placed(array.transpose(orders[layout]), context) for array in (data.input, blank))
        order = inverse(orders[layout])
        run, result = engine(input, output, order), output.transpose(order)

        def call(kept_alive: np.ndarray = input) -> np.ndarray:
            run()
            return result

        return call

    layouts = list(orders) if tries_both and not data.workload.is_one_plane else ["contiguous"]
    try:
        return data.subject(fastest(context, "best_layout", layouts, make_call), 1e-5, foreign=True)
    except refusals as error:
        raise CaseFailed(error) from error
