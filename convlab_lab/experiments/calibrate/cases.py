"""The harness under test: a kernel against itself, against itself moved, and against itself on more rows."""

from dataclasses import replace
from itertools import cycle
from typing import NamedTuple

from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import loops, subject, workload_data
from convlab_lab.experiments.calibrate.config import CalibrateSection
from convlab_lab.measure import gate
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import USERS_CALL, Case, Group, Need
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.stopping import Stopping
from convlab_lab.measure.timed import TimedGroup
from convlab_lab.toolchain.own_builds import COMPILER
from convlab_lab.toolchain.spec import STUDY, Build


class Edit(NamedTuple):
    """What the later version of a gate's comparison changes."""

    more_rows: int  # on top of the kernel's 100
    percent: float  # the gate's limit
    is_about_layout: bool = False  # so it is made to the kernel that layout moves most on this machine


KERNEL, MORE_WORK, LATER, SENSITIVITY = "kernel", "more-work", "later", "sensitivity"
EDITS = {
    "identical": Edit(0, 0),
    "3% more work": Edit(3, 0),
    "moved code": Edit(0, 3, True),
    "8% more work": Edit(8, 3, True),
}
LABELS = {
    "comparison": "comparison {}",
    KERNEL: "kernel",
    MORE_WORK: "10% more work",
    "gate": "gate {}",
    LATER: "later version",
    SENSITIVITY: "sensitivity to layout",
    "build": "{}",
}
BUILD = loops("calibration", "-O3 -march=native -fopenmp", "-DREORDERED", "-DSTUDY_INDEX=int64_t")
# Which loops are sensitive differs from one CPU to the next, so these are all tried.
CANDIDATES = ("-O2", "-O3", "-O3 -march=native")
MOVES = {
    "after an unused function of 16 bytes": ("-DUNUSED_BYTES=12",),
    "after an unused function of 32 bytes": ("-DUNUSED_BYTES=28",),
    "after an unused function of 48 bytes": ("-DUNUSED_BYTES=44",),
}
# Layouts cannot undo this one, which changes the function itself. It is timed to show by how much.
WITHIN = "with 24 no-ops before its loops"


def _id(flags: str, move: str = "") -> str:
    return f"build:3×3 loops, {flags}{', ' * bool(move)}{move}"


def _candidate(flags: str, move: str = "") -> Build:
    options = ("-fpatchable-function-entry=24",) if move == WITHIN else MOVES.get(move, ())
    sources = [STUDY / "unused.cpp"] * ("unused" in move) + [STUDY / "conv3x3.cpp"]
    name, defines = _id(flags, move).partition(":")[2], ("-DFORM_ROWS", "-DSTUDY_INDEX=int")
    return Build(name, "library", COMPILER, (*flags.split(), *options), tuple(sources), defines=defines)


def _case(id: str, setting: Setting, build: Build, more_rows: int = 0, threads: int = 1) -> Case:
    # A filter for each thread, and data that fits its cache, so that time follows work.
    rows = 100 + more_rows
    workload = Workload(input=(1, 1, rows + 8, 136), weight=(threads, 1, 9, 9))
    if build != BUILD:
        workload = Workload(input=(1, 4, rows + 2, 114), weight=(1, 4, 3, 3))
    data = workload_data(workload, setting.config.seed)
    return Case(
        id, subject("native:kernel"), threads, workload.flops, data=data, build=build, need=Need.VERDICT
    )


def _group(id: str, cases: list[Case], **parameters: str) -> Group:
    assert cases[0].data
    return Group("calibrate", id, cases[0].id, cases[0].data, tuple(cases), parameters=parameters)


def _gate(setting: Setting, number: int, kind: str, move: str) -> Group:
    """As under `compare --against`, each version has a server of its own and is watched for uneven calls."""
    edit = EDITS[kind]
    build = _candidate(CANDIDATES[0]) if edit.is_about_layout else BUILD
    cases = [
        replace(case, environment=Environment(variables={"VERSION": case.id}), sampling=USERS_CALL)
        for case in (_case(KERNEL, setting, build), _case(LATER, setting, build, edit.more_rows))
    ]
    return _group(f"gate:{number}, {kind}", cases, gate=kind, move=move if kind == "moved code" else "")


def jobs(section: CalibrateSection, setting: Setting) -> dict[str, list[Group]]:
    comparisons = [
        _group(
            f"comparison:{number}",
            [_case(KERNEL, setting, BUILD, 0, threads), _case(MORE_WORK, setting, BUILD, 10, threads)],
        )
        for threads in setting.thread_counts([1, "all"])
        for number in range(1, section.comparisons + 1)
    ]
    moves = zip(range(1, section.gate + 1), cycle(MOVES))
    gates = [_gate(setting, number, kind, move) for number, move in moves for kind in EDITS]
    builds = [
        _case(_id(f, move), setting, _candidate(f, move)) for f in CANDIDATES for move in ("", *MOVES, WITHIN)
    ]
    return {
        "calibrate": comparisons,
        "calibrate-gate": [_group(SENSITIVITY, builds), *gates] if gates else [],
    }


def _on_kernel(group: Group, flags: str, builds: Group) -> Group:
    built = {case.id: case for case in builds.cases}
    sources = (built[_id(flags, move)] for move in ("", group.parameters["move"]))
    cases = (
        replace(
            case, build=source.build, artifact=source.artifact, layouts=source.layouts, refusal=source.refusal
        )
        for case, source in zip(group.cases, sources, strict=True)
    )
    return replace(
        group,
        cases=tuple(cases),
        parameters={**group.parameters, "kernel": _id(flags), "within": _id(flags, WITHIN)},
    )


def measure(harness: Harness, groups: list[Group], stopping: Stopping) -> list[TimedGroup]:
    if groups[0].id != SENSITIVITY:
        return harness.measure(*groups, stopping=stopping)
    builds, *gates = groups
    [survey] = harness.measure(builds, stopping=stopping.fixed(stopping.threaded_rounds))
    spreads = {
        flags: case.layout_spread.low for flags in CANDIDATES if (case := survey.variant(_id(flags))).ok
    }
    flags = max(CANDIDATES, key=lambda flags: spreads.get(flags, 0))
    timed = [survey]
    for group in gates:
        edit = EDITS[group.parameters["gate"]]
        pair = _on_kernel(group, flags, builds) if edit.is_about_layout else group
        timed.append(gate.measure_pair(harness, pair, edit.percent))
    return timed
