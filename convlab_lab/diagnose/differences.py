"""How two builds' command lines differ, and the lines between them."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from difflib import SequenceMatcher

from convlab_lab.toolchain import flags
from convlab_lab.toolchain.command_lines import is_for_linker, is_for_preprocessor, is_inert
from convlab_lab.toolchain.flags import Flag
from convlab_lab.toolchain.spec import Line, Recipe

COMPILER = "the compiler"


@dataclass(frozen=True)
class Change:
    """All that differs in one family of flags. They move together, or -O3 → -O2 would pass through no -O."""

    family: str
    fast: tuple[Flag, ...]
    slow: tuple[Flag, ...]
    steps: tuple[int, ...] = (0,)  # the lines of the recipe that differ in this way

    @property
    def flag(self) -> Flag:
        """The flag that counts in the slow line, or else the one that it lacks."""
        return (self.slow or self.fast)[-1]

    @property
    def culprit(self) -> str:
        return " ".join(self.flag)

    def __str__(self) -> str:
        if not self.slow:
            return f"{self.culprit} missing"
        if self.fast and self.fast[-1] == self.slow[-1]:
            return f"the place of {self.culprit}"
        return f"{self.culprit} in place of {' '.join(self.fast[-1])}" if self.fast else self.culprit

    @property
    def is_inert(self) -> bool:
        return all(map(is_inert, (*self.fast, *self.slow)))


def _merged(fast: list[Flag], slow: list[Flag]) -> list[tuple[Flag, bool, bool]]:
    """Both lines in one sequence that keeps the order of each: (flag, in fast, in slow)."""
    merged: list[tuple[Flag, bool, bool]] = []
    for tag, a0, a1, b0, b1 in SequenceMatcher(None, fast, slow, autojunk=False).get_opcodes():
        merged += [(flag, True, tag == "equal") for flag in fast[a0:a1]]
        merged += [(flag, False, True) for flag in slow[b0:b1] if tag != "equal"]
    return merged


class Differences:
    def __init__(self, fast: Recipe, slow: Recipe, same_compiler: bool) -> None:
        self._ends = list(zip(fast, slow, strict=True))
        sides = [(flags.parse(a.flags), flags.parse(b.flags)) for a, b in self._ends]
        self._merged = [_merged(*pair) for pair in sides]
        self.changes: list[Change] = []
        for step, (pair, merged) in enumerate(zip(sides, self._merged, strict=True)):
            for family in dict.fromkeys(flags.family(flag) for flag, a, b in merged if a != b):
                a, b = (tuple(flag for flag in side if flags.family(flag) == family) for side in pair)
                self._add(Change(family, a, b, (step,)), is_link=step == len(sides) - 1)
        if not same_compiler:
            ours, theirs = next((x.compiler, y.compiler) for x, y in self._ends if x.compiler != y.compiler)
            self.changes.insert(0, Change(COMPILER, ((ours,),), ((theirs,),), tuple(range(len(sides)))))

    def _add(self, new: Change, is_link: bool) -> None:
        """Sources that differ alike change together, and the link with them: -fopenmp needs both."""
        for index, old in enumerate(self.changes):
            is_alike = (old.fast[-1:], old.slow[-1:]) == (new.fast[-1:], new.slow[-1:])
            if old.family == new.family and (is_alike or is_link):
                self.changes[index] = replace(old, steps=old.steps + new.steps)
                return
        self.changes.append(new)

    def is_likely(self, change: Change) -> bool:
        """Whether it tells the optimiser what to do with a source, as most culprits do."""
        if change.family == COMPILER:
            return True
        is_on_link_only = 0 < change.steps[0] == len(self._ends) - 1
        is_other = (
            is_for_linker(change.flag) or is_for_preprocessor(change.flag) or change.family == "-pthread"
        )
        return not is_on_link_only and not is_other and change.fast[-1:] != change.slow[-1:]

    def recipe(self, applied: Collection[Change]) -> Recipe:
        """The fast recipe with these changes made: none gives the fast one, and all the slow one."""
        lines = []
        for step, ((fast, slow), merged) in enumerate(zip(self._ends, self._merged, strict=True)):
            families = {change.family for change in applied if step in change.steps}
            kept = [flag for flag, a, b in merged if (b if flags.family(flag) in families else a)]
            lines.append(Line((slow if COMPILER in families else fast).compiler, tuple(flags.words(kept))))
        return tuple(lines)
