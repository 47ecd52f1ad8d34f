"""Times and intervals over several layouts."""

import numpy as np
import pytest
from support import FIXTURE

from convlab_lab.experiments import open_run
from convlab_lab.measure.model import Case, Group
from convlab_lab.measure.subject import Call
from convlab_lab.measure.trial import Entry, Trial


def timed(generator, rounds=3, **times):
    """A group whose cases take those times in their layouts, on a machine that drifts."""
    cases = tuple(Case(name, Call("")) for name in times)
    entries = list(map(Entry, cases))
    for index in range(rounds):
        order = iter(range(1000))
        for layout in [*generator.permutation(4)] * 3:
            for entry in generator.permutation(entries):
                own = times[entry.case.id]
                seconds = own[layout % len(own)] * generator.lognormal(0.1 * index, 0.01)
                place = {"round": index, "order": next(order), "layout": layout % len(own)}
                entry.samples.append(place | {"seconds": seconds})
    return Trial(Group("test", "test", cases[0].id, Call(""), cases), entries).timed()


def test_builds_that_only_move_a_loop_tie_and_one_that_aligns_it_keeps_its_gain():
    generator = np.random.default_rng(0)
    times = {"plain": (5, 5, 4, 4), "moved": (4, 5, 5, 4), "aligned": (4, 4, 4, 4), "prebuilt": (3,)}
    groups = [timed(generator, **times) for _ in range(60)]
    ties = [group.ratio("moved", "plain") for group in groups]
    assert np.mean([ratio.differs for ratio in ties]) <= 0.05
    assert np.median([ratio.margin for ratio in ties]) < 0.02  # the noise, and not the layouts' spread
    for name, expected in {"aligned": 20**0.5 / 4, "prebuilt": 20**0.5 / 3}.items():
        gains = [group.ratio("plain", name) for group in groups]
        assert all(gain.above_one and gain.value == pytest.approx(expected, rel=0.015) for gain in gains)


def test_a_case_says_how_far_layout_alone_moves_it():
    group = timed(np.random.default_rng(1), 6, plain=(5, 5, 4, 4), aligned=(4, 4, 4, 4), prebuilt=(3,))
    plain, aligned, prebuilt = group.cases.values()
    assert (plain.layouts, prebuilt.layouts) == (4, 1)
    assert plain.layout_spread.low < 1.25 < plain.layout_spread.high < 1.35
    assert not aligned.layout_spread.differs
    shares = [time.value / plain.seconds for time in plain.by_layout]
    assert shares == pytest.approx(np.array([5, 5, 4, 4]) / 20**0.5, rel=0.01)


@pytest.mark.parametrize("name", ["format-1", "skylake"])
def test_an_older_run_had_a_single_layout(name):
    assert {case.layouts for case in open_run(FIXTURE.with_name(name)).cases} == {1}
