"""The mean of ratios from several groups."""

import math
from collections.abc import Sequence

import numpy as np

from convlab_lab.stats import Interval


def geometric_mean(ratios: Sequence[Interval]) -> Interval:
    """Of ratios that were timed apart. Adding their half-widths as squares errs on the wide side."""
    below = math.hypot(*(math.log(ratio.value / ratio.low) for ratio in ratios)) / len(ratios)
    above = math.hypot(*(math.log(ratio.high / ratio.value) for ratio in ratios)) / len(ratios)
    centre = float(np.log([ratio.value for ratio in ratios]).mean())
    cases = (case for ratio in ratios for case in ratio.cases)
    return Interval(centre, centre - below, centre + above).exp().of(*cases)
