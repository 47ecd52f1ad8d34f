"""The machine's FMA peak and copy bandwidth, which other experiments' speeds are set against."""

from convlab_lab.measure.model import Case, Group, calls_in
from convlab_lab.measure.setting import Setting
from convlab_lab.toolchain.own_builds import PROBES

FMA, COPY = "fma", "copy"
LABELS = {FMA: "FMA peak", COPY: "copy"}
COPIED_BYTES = 100_000_000

subject = calls_in("convlab_lab.measure")


def jobs(section: None, setting: Setting) -> dict[str, list[Group]]:
    counts = setting.thread_counts([1, "all"])
    data = subject("probes:make", copied_bytes=COPIED_BYTES)
    fma = [Case(FMA, subject("probes:fma"), threads, build=PROBES) for threads in counts]
    copy = [
        Case(COPY, subject("probes:copy"), threads, bytes=2 * COPIED_BYTES, build=PROBES)
        for threads in counts
    ]
    return {
        "limits": [
            Group("limits", cases[0].id, cases[0].id, data, tuple(cases), twin=False) for cases in (fma, copy)
        ]
    }
