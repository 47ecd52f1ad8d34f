"""What a worker runs for a group that holds one case at two revisions."""

from dataclasses import dataclass
from typing import Any

from convlab_lab.measure.subject import Call, Context, Subject


@dataclass
class Pair:
    sides: list[Any]  # the earlier revision's data, and the later's
    summary: bool  # whether both do the same work


def make(earlier: Call, later: Call) -> Pair:
    sides = [earlier(), later()]
    share_with = getattr(sides[1], "share_with", None)  # only a study's data can tell
    return Pair(sides, share_with(sides[0]) if share_with else earlier == later)


def on_side(pair: Pair, context: Context, index: int, setup: Call) -> Subject:
    made: Subject = setup(pair.sides[index], context)
    return made
