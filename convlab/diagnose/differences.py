"""How two compiler command lines differ, and the lines between them."""

from collections.abc import Collection
from dataclasses import dataclass
from difflib import SequenceMatcher

from convlab.toolchain import flags
from convlab.toolchain.flags import Flag

COMPILER = "the compiler"


@dataclass(frozen=True)
class Line:
    compiler: str
    flags: tuple[str, ...]


@dataclass(frozen=True)
class Change:
    """All that differs in one family of flags. They move together, or -O3 → -O2 would pass through no -O."""

    family: str
    fast: tuple[Flag, ...]
    slow: tuple[Flag, ...]

    @property
    def culprit(self) -> str:
        """As typed: the flag that counts in the slow line, or else the one that it lacks."""
        return " ".join((self.slow or self.fast)[-1])

    def __str__(self) -> str:
        if not self.slow:
            return f"{self.culprit} missing"
        if self.fast and self.fast[-1] == self.slow[-1]:
            return f"the place of {self.culprit}"
        return f"{self.culprit} in place of {' '.join(self.fast[-1])}" if self.fast else self.culprit

    @property
    def remedy(self) -> Flag | None:
        """What undoes the change when appended to the slow line."""
        if self.family in (COMPILER, flags.PGO):
            return None
        return self.fast[-1] if self.fast else flags.opposite(self.slow[-1])


class Differences:
    def __init__(self, fast: Line, slow: Line, same_compiler: bool) -> None:
        self._fast, self._slow = fast, slow
        sides = flags.parse(fast.flags), flags.parse(slow.flags)
        # Both lines in one sequence that keeps the order of each: (flag, in fast, in slow).
        self._merged: list[tuple[Flag, bool, bool]] = []
        for tag, a0, a1, b0, b1 in SequenceMatcher(None, *sides, autojunk=False).get_opcodes():
            self._merged += [(flag, True, tag == "equal") for flag in sides[0][a0:a1]]
            self._merged += [(flag, False, True) for flag in sides[1][b0:b1] if tag != "equal"]
        families = dict.fromkeys(flags.family(flag) for flag, a, b in self._merged if a != b)
        self.changes = [
            Change(family, *(tuple(flag for flag in side if flags.family(flag) == family) for side in sides))
            for family in families
        ]
        if not same_compiler:
            self.changes.insert(0, Change(COMPILER, ((fast.compiler,),), ((slow.compiler,),)))

    def line(self, applied: Collection[Change]) -> Line:
        """The fast line with these changes made: none gives the fast line, and all the slow one."""
        families = {change.family for change in applied}
        kept = [
            flag for flag, fast, slow in self._merged if (slow if flags.family(flag) in families else fast)
        ]
        return Line((self._slow if COMPILER in families else self._fast).compiler, tuple(flags.words(kept)))
