"""The harness under test: a kernel against itself, and against itself on 10% more rows."""

from convlab_lab.config.workload import Workload
from convlab_lab.convolution.cases import loops, subject, workload_data
from convlab_lab.experiments.calibrate.config import CalibrateSection
from convlab_lab.measure import gate
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.model import Case, Group, Need
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.stopping import Stopping
from convlab_lab.measure.subject import Call
from convlab_lab.measure.timed import TimedGroup

KERNEL, MORE_WORK = "kernel", "more-work"
LATER = "later"
GATE_ROWS = {"identical": 0, "3% more work": 3}  # on top of the kernel's 100
LABELS = {
    "comparison": "comparison {}",
    KERNEL: "kernel",
    MORE_WORK: "10% more work",
    "gate": "gate {}",
    LATER: "later version",
}
BUILD = loops("calibration", "-O3 -march=native -fopenmp", "-DREORDERED", "-DSTUDY_INDEX=int64_t")


def _pair(setting: Setting, threads: int, more_rows: int, second: str) -> tuple[Call, tuple[Case, ...]]:
    # A filter for each thread, and data that fits its cache, so that time follows work.
    workloads = tuple(
        Workload(input=(1, 1, rows + 8, 136), weight=(threads, 1, 9, 9)) for rows in (100, 100 + more_rows)
    )
    cases = tuple(
        Case(
            id,
            subject("native:kernel"),
            threads,
            workloads[index].flops,
            build=BUILD,
            data=workload_data(workloads[index], setting.config.seed),
            need=Need.VERDICT,
        )
        for index, id in enumerate((KERNEL, second))
    )
    return workload_data(workloads[0], setting.config.seed), cases


def jobs(section: CalibrateSection, setting: Setting) -> dict[str, list[Group]]:
    comparisons = [
        Group("calibrate", f"comparison:{number}", KERNEL, *_pair(setting, threads, 10, MORE_WORK))
        for threads in setting.thread_counts([1, "all"])
        for number in range(1, section.comparisons + 1)
    ]
    gates = [
        Group(
            "calibrate",
            f"gate:{number}, {kind}",
            KERNEL,
            *_pair(setting, 1, rows, LATER),
            parameters={"gate": kind},
        )
        for number in range(1, section.gate + 1)
        for kind, rows in GATE_ROWS.items()
    ]
    return {"calibrate": comparisons, "calibrate-gate": gates}


def measure(harness: Harness, groups: list[Group], stopping: Stopping) -> list[TimedGroup]:
    if "gate" not in groups[0].parameters:
        return harness.measure(*groups, stopping=stopping)
    return [gate.measure_pair(harness, group, 0) for group in groups]
