"""Where the gap between two builds lies: the function, its lines and its hot loop, found by sampling."""

import re
import shutil
import subprocess
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from convlab_lab.diagnose.bisection import Ends
from convlab_lab.diagnose.variants import FAST, SLOW
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Group, Need, Sampling
from convlab_lab.measure.subject import Call
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_builds import COMPILER
from convlab_lab.toolchain.spec import STUDY, Build

SAMPLER = Build("sampler", "library", COMPILER, ("-O1", "-ldl"), (STUDY / "sampler.c",), layouts=1)
LEAST_SAMPLES = 20  # of the slow build
MOST_INSTRUCTIONS = 24  # that are shown of a loop
LINE_TABLES = "-g1"  # which changes no instruction
_INSTRUCTION = re.compile(r"^ *([0-9a-f]+):\t(.*)$", re.M)
_BRANCH = re.compile(r"(?:j\w+|b|b\.\w+|[ct]bn?z)\s.*?\b([0-9a-f]+) <")
REACH = 4096  # bytes on each side of the hottest instruction, in which its loop is looked for


class Place(NamedTuple):
    function: str  # the innermost of the user's, even where it was inlined
    lines: frozenset[tuple[str, int]]  # each a file's name and a line in it


@dataclass(frozen=True)
class HotSpot:
    function: str
    share: float  # of the CPU time that the slow build takes beyond the fast one
    lines: frozenset[tuple[str, int]]  # of both builds' hot loops
    loops: dict[str, list[str]]  # each build's instructions


def _tool(*command: str | Path) -> str:
    return subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=120).stdout


def _places(file: Path, addresses: list[int], sources: set[str]) -> dict[int, Place]:
    found = {}
    blocks = re.split(
        r"^0x([0-9a-f]+)\n", _tool("addr2line", "-afiC", "-e", file, *map(hex, addresses)), flags=re.M
    )
    for address, block in zip(blocks[1::2], blocks[2::2], strict=True):
        rows = block.splitlines()
        frames = [
            (name, *re.sub(r" \(disc.*", "", at).rpartition(":")[::2])
            for name, at in zip(rows[::2], rows[1::2], strict=False)
        ]
        own = [frame for frame in frames if Path(frame[1]).name in sources] or frames[-1:]
        lines = frozenset((Path(path).name, int(line)) for _, path, line in own[:1] if line.isdigit())
        found[int(address, 16)] = Place(own[0][0].partition("(")[0] or own[0][0], lines)
    return found


def _readable(instruction: str) -> str:
    """A call names its function. Other remarks of objdump's only repeat an address."""
    named = re.sub(r"^(callq?|bl) [0-9a-f]+ <(.*)>$", r"\1 \2", instruction)
    return re.sub(r"\s*(#.*|<.*>)$", "", named)


class _Profile:
    """One build's samples, by function."""

    def __init__(self, artifact: Path, samples: list[str], runs: int, sources: set[str]) -> None:
        self._sources, self.total = sources, len(samples)
        self._counts: Counter[tuple[Path, int]] = Counter()
        for address, _, name in (sample.partition(" ") for sample in samples):
            self._counts[Path(name) if name else artifact, int(address, 16)] += 1
        self._functions: dict[tuple[Path, int], str] = {}
        for file in {file for file, _ in self._counts}:
            addresses = [address for each, address in self._counts if each == file]
            is_ours = file.resolve().parent == artifact.resolve().parent
            places = _places(file, addresses, sources) if is_ours else {}
            self._functions |= {
                (file, at): places[at].function if at in places else file.name for at in addresses
            }
        self.per_run: Counter[str] = Counter()
        for key, count in self._counts.items():
            self.per_run[self._functions[key]] += count / runs  # type: ignore[assignment]

    def loop(self, function: str) -> tuple[list[str], set[tuple[str, int]]]:
        """The innermost loop around the function's hottest instruction, and the source lines that it has."""
        own = [key for key in self._counts if self._functions[key] == function and key[0].name != function]
        if not own:
            return [], set()
        file, hottest = max(own, key=self._counts.__getitem__)
        span = f"--start-address={max(0, hottest - REACH)}", f"--stop-address={hottest + REACH}"
        symbol = re.search(
            r"<(\S+?)(\+0x[0-9a-f]+)?>:",
            _tool("objdump", "-d", f"--start-address={hottest}", f"--stop-address={hottest + 1}", file),
        )
        chosen = [f"--disassemble={symbol[1]}"] if symbol else ["-d", *span]
        code = {
            int(at, 16): " ".join(text.split())
            for at, text in _INSTRUCTION.findall(_tool("objdump", *chosen, "--no-show-raw-insn", file))
        }
        branches = ((int(found[1], 16), at) for at, text in code.items() if (found := _BRANCH.match(text)))
        loops = [(start, end) for start, end in branches if start <= hottest <= end and start in code]
        start, end = min(
            loops, key=lambda loop: loop[1] - loop[0], default=(min(code, default=0), max(code, default=0))
        )
        inside = [at for at in code if start <= at <= end]
        lines = (
            {line for place in _places(file, inside, self._sources).values() for line in place.lines}
            if inside
            else set()
        )
        shown = [_readable(code[at]) for at in inside]
        more = [f"… and {len(shown) - MOST_INSTRUCTIONS} more"] * (len(shown) > MOST_INSTRUCTIONS)
        return [*shown[:MOST_INSTRUCTIONS], *more], lines


def locate(harness: Harness, group: Group, ends: Ends, builder: Builder) -> HotSpot | str:
    """Or the reason why it was not measured."""
    if not (shutil.which("addr2line") and shutil.which("objdump")):
        return "binutils are not installed"
    with_lines = replace(ends, template=replace(ends.template, defines=(LINE_TABLES,), layouts=1))
    builds = {FAST: with_lines.build(ends.fast), SLOW: with_lines.build(ends.slow)}
    built, template = builder([*builds.values(), SAMPLER]), group.cases[0]
    if built[SAMPLER][0]["status"] != "ok":
        return f"the sampling profiler {built[SAMPLER][0]['reason']}"
    setup = Call(
        "convlab_lab.diagnose.program:sampled", {"setup": template.setup, "sampler": built[SAMPLER][1]}
    )
    sampled = replace(template, setup=setup, need=Need.REPORT, sampling=Sampling(warming="never"))
    cases = tuple(replace(sampled, id=name).built(*built[build]) for name, build in builds.items())
    [result] = harness.measure(replace(group, cases=cases), stopping=harness.stopping.fixed(1))
    profiles, sources = {}, {source.name for source in ends.template.sources}
    for name, build in builds.items():
        if not (case := result.variant(name)).ok:
            return f"under the sampling profiler, {case.reason}"
        profiles[name] = _Profile(
            built[build][1], case.parameters["places"], case.parameters["runs"], sources
        )
    extra = profiles[SLOW].per_run - profiles[FAST].per_run
    if profiles[SLOW].total < LEAST_SAMPLES or not extra:
        return "the slow build's extra time is not spent on the CPU, or too little of it is"
    [(function, most)] = extra.most_common(1)
    loops = {name: profile.loop(function) for name, profile in profiles.items()}
    lines = frozenset(line for _, own in loops.values() for line in own)
    return HotSpot(function, most / extra.total(), lines, {name: code for name, (code, _) in loops.items()})
