"""The bisection's logic, against made-up compilers."""

import random

import pytest

from convlab_lab.diagnose.differences import Differences
from convlab_lab.diagnose.search import find_causes
from convlab_lab.toolchain.spec import Line

NOISE = " ".join(f"-DNOISE{n}" for n in range(20))


def causes(fast, slow, seconds, compilers=("cc", "cc")):
    ends = (Line(compilers[0], tuple(fast.split())),), (Line(compilers[1], tuple(slow.split())),)
    differences = Differences(*ends, compilers[0] == compilers[1])
    assert (differences.recipe([]), differences.recipe(differences.changes)) == ends

    class Oracle:
        def prepare(self, candidates):
            pass

        def slowdown(self, applied, threshold):
            [line] = differences.recipe(applied)
            time = seconds([line.compiler, *line.flags])
            return time and time / seconds([compilers[0], *fast.split()])

    likely = list(filter(differences.is_likely, differences.changes))
    found = find_causes(differences.changes, Oracle().slowdown(differences.changes, 0), Oracle(), likely)
    return sorted(sorted(map(str, cause)) for cause in found)


def last_level(line):
    return {"-O3": 1, "-O2": 1, "-O1": 4, "-O0": 9}[
        ["-O0", *(flag for flag in line if flag.startswith("-O"))][-1]
    ]


def test_the_last_level_wins():
    assert causes("-O1 -O3", f"-O3 {NOISE} -O1", last_level) == [["-O1 in place of -O3"]]


def test_a_missing_flag():
    assert causes("-O2", NOISE, last_level) == [["-O2 missing"]]


def test_a_harmless_change_of_level_is_not_blamed():
    assert causes("-O3", f"-O2 -fa {NOISE}", lambda line: last_level(line) * (3 if "-fa" in line else 1)) == [
        ["-fa"]
    ]


def test_a_flag_keeps_its_separate_argument():
    found = causes(
        "--param a=1 --param b=1",
        "--param a=2 -include x.h --param b=2",
        lambda line: 5 if "b=2" in line else 1,
    )
    assert found == [["--param b=2 in place of --param b=1"]]


def test_the_compiler_itself():
    assert causes("-O2", f"-O2 {NOISE}", lambda line: 3 if "old" in line else 1, ("new", "old")) == [
        ["old in place of new"]
    ]


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize(("rule", "expected"), [(any, [["-fa"], ["-lb"]]), (all, [["-fa", "-lb"]])])
def test_two_that_each_suffice_and_two_that_matter_only_together(seed, rule, expected):
    slow = [*NOISE.split(), "-fa", "-lb"]
    random.Random(seed).shuffle(slow)
    assert (
        causes("", " ".join(slow), lambda line: 4 if rule(flag in line for flag in ("-fa", "-lb")) else 1)
        == expected
    )


def test_a_line_that_does_not_compile_is_not_taken_for_fast():
    def seconds(line):
        return None if "-fa" in line and "-DNOISE0" not in line else 4 if "-fa" in line else 1

    assert causes("", f"{NOISE} -fa", seconds) == [["-DNOISE0", "-fa"]]


def test_one_likely_flag_among_many_macros_takes_two_builds():
    built = set()

    def seconds(line):
        built.add(tuple(line))
        return 4 if "-fwrapv" in line else 1

    assert causes("", f"{NOISE} -fwrapv -lm", seconds) == [["-fwrapv"]]
    assert len(built) == 4  # with the two ends


def test_sources_that_differ_alike_change_together_and_the_link_with_them():
    def recipe(*lines):
        return tuple(Line("cc", tuple(line.split())) for line in lines)

    fast, slow = recipe("-O3 -fopenmp", "-O3 -fopenmp", "-fopenmp"), recipe("-O1", "-Os", "-s")
    differences = Differences(fast, slow, same_compiler=True)
    assert [(str(change), change.steps) for change in differences.changes] == [
        ("-O1 in place of -O3", (0,)),
        ("-fopenmp missing", (0, 1, 2)),
        ("-Os in place of -O3", (1,)),
        ("-s", (2,)),
    ]
    assert (differences.recipe([]), differences.recipe(differences.changes)) == (fast, slow)
    assert differences.recipe(differences.changes[2:3]) == recipe("-O3 -fopenmp", "-fopenmp -Os", "-fopenmp")
