"""The colours and markers that tell a figure's series apart."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

# seaborn's "colorblind" palette, which stays distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED, PURPLE = "#0173b2", "#de8f05", "#029e73", "#d55e00", "#cc78bc"
BROWN, PINK, GREY, SKY = "#ca9161", "#fbafe4", "#949494", "#56b4e9"
COLOURS, MARKERS = (BLUE, ORANGE, GREEN, RED, PURPLE, BROWN), "osD^vPX"


class Look(NamedTuple):
    colour: str = GREY
    marker: str = "o"
    is_dotted: bool = False


Looks = Mapping[str, Look]  # by a variant's id, or by the name of a series that is no variant


def distinct_looks(keys: Sequence[str]) -> Looks:
    return {
        key: Look(COLOURS[index % len(COLOURS)], MARKERS[index % len(MARKERS)])
        for index, key in enumerate(keys)
    }
