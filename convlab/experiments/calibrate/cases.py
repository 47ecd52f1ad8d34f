"""The harness under test: a kernel against itself, and against itself on 10% more rows."""

from convlab.config.workload import Workload
from convlab.convolution.cases import loops, on_workload, subject
from convlab.experiments.calibrate.config import CalibrateSection
from convlab.measure.model import Case, Group
from convlab.measure.setting import Setting

KERNEL, MORE_WORK = "kernel", "more-work"
LABELS = {"comparison": "comparison {}", KERNEL: "kernel", MORE_WORK: "10% more work"}
BUILD = loops("calibration", "-O3 -march=native -fopenmp", "-DREORDERED", "-DSTUDY_INDEX=int64_t")


def jobs(section: CalibrateSection, setting: Setting) -> dict[str, list[Group]]:
    groups = []
    for threads in setting.thread_counts([1, "all"]):
        # A filter for each thread, and data that fits its cache, so that time follows work.
        workloads = tuple(
            Workload(input=(1, 1, rows + 8, 136), weight=(threads, 1, 9, 9)) for rows in (100, 110)
        )
        data = subject("conv_data:make_several", workloads=workloads, seed=setting.config.seed)
        cases = tuple(
            Case(
                name,
                on_workload(index, subject("native:kernel")),
                threads,
                workloads[index].flops,
                build=BUILD,
                decides=True,
            )
            for index, name in enumerate((KERNEL, MORE_WORK))
        )
        comparisons = range(1, section.comparisons + 1)
        groups += [Group("calibrate", f"comparison:{number}", KERNEL, data, cases) for number in comparisons]
    return {"calibrate": groups}
