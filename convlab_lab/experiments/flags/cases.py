"""One convolution under compilers × flag sets × sources, and through torch's two build routes."""

from dataclasses import replace
from functools import partial
from typing import Literal

from convlab_base.paths import CSRC
from convlab_lab.config.schema import Config
from convlab_lab.config.types import enabled
from convlab_lab.convolution.cases import conv_group, kernel_case, subject, workload_data
from convlab_lab.diagnose import variants
from convlab_lab.experiments.flags.config import (
    DIRECT,
    DIRECT_O1,
    EXTENSION,
    EXTENSION_NO_O,
    EXTENSION_O1,
    FORMS,
    INDICES,
    MORE_FLAGS,
    POST_SETS,
    PRAGMAS,
    Cell,
    FlagsSection,
    Route,
    build_id,
)
from convlab_lab.experiments.flags.matrix import cells
from convlab_lab.measure.model import Case, Group, Need, Sampling, Search
from convlab_lab.measure.setting import Setting
from convlab_lab.measure.training import trained_on
from convlab_lab.toolchain.flags import portable
from convlab_lab.toolchain.own_builds import COMPILER
from convlab_lab.toolchain.spec import STUDY, Build

MATRIX, CAUSE, CAUSE_JOB = "matrix", "cause", "flags-cause"
LABELS = variants.LABELS | {
    MATRIX: "matrix",
    CAUSE: "cause",
    "workload": "workload {}",
    "build": "{}",
    "route": "route | {}",
}
# The builds that the claims rest on.
POST = {
    name: build_id("gcc", name, "rows-int-pragmas")
    for name in (DIRECT, EXTENSION, EXTENSION_O1, EXTENSION_NO_O, MORE_FLAGS)
}
WITHOUT_PRAGMA = {name: build_id("gcc", name, "rows-int-noO3") for name in (DIRECT, DIRECT_O1)}
SETUPTOOLS = "route:setuptools"


def _study_build(
    name: str,
    kind: Literal["library", "setuptools", "jit"],
    compiler: str,
    flags: tuple[str, ...],
    source: str,
    has_binding: bool = False,
) -> Build:
    form, index, pragmas = source.split("-")
    defines = (f"-D{FORMS[form]}", f"-DSTUDY_INDEX={INDICES[index]}", f"-D{PRAGMAS[pragmas]}")
    binding = (CSRC / "bindings/study_extension.cpp",) if has_binding else ()
    return Build(
        name,
        kind,
        compiler,
        flags,
        (STUDY / "conv3x3.cpp", *binding),
        defines=defines,
        x86_only=form == "avx",
    )


def cell_case(section: FlagsSection, config: Config, cell: Cell, is_x86: bool = True) -> Case | None:
    """None if a part of the cell is switched off."""
    line, kernel = section.line(cell.compiler, cell.set), config.kernels.get(cell.source)
    if not line or (cell.source in config.kernels and not kernel):
        return None
    compiler, flags = line
    if cell.set in POST_SETS and not is_x86:
        flags = portable(flags, is_x86)  # Arm's counterparts of AVX2 and FMA need no flag
    if kernel:
        case = kernel_case(cell.label, kernel, compiler, flags)
    else:
        build = _study_build(cell.label, "library", compiler, flags, cell.source)
        case = Case(cell.id, subject("native:kernel"), build=build, sampling=Sampling(is_stateless=True))
    axes = {"axes": section.combinations[cell.set]} if cell.set in section.combinations else {}
    return replace(
        trained_on([workload_data(section.workload, config.seed)], case),
        id=cell.id,
        label=cell.label,
        need=Need.VERDICT if cell.id in (*POST.values(), *WITHOUT_PRAGMA.values()) else Need.OPTIONAL,
        sampling=replace(
            case.sampling, least=8 if cell.id in POST.values() else 1
        ),  # an equality needs a narrow interval
        parameters={**case.parameters, **cell.model_dump(), **axes},
    )


def _route_case(name: str, route: Route) -> Case:
    id, without_binding = f"route:{name}", subject("torch_conv:beside_torch", setup=subject("native:kernel"))
    return Case(
        id,
        subject("torch_conv:extension") if route.binding else without_binding,
        build=_study_build(
            LABELS["route"].format(name), route.tool, COMPILER, route.flags, route.source, route.binding
        ),
        need=Need.VERDICT if id == SETUPTOOLS else Need.REPORT,
        parameters={"route": name, "tool": route.tool, "source": route.source},
    )


def jobs(section: FlagsSection, setting: Setting) -> dict[str, list[Group] | Search]:
    config, workload = setting.config, section.workload
    case_of = partial(cell_case, section, config, is_x86=setting.host.is_x86)
    cases = [case for cell in cells(section, enabled(config.kernels)) if (case := case_of(cell))]
    cases += [_route_case(name, route) for name, route in enabled(section.routes).items()]
    baseline = section.baseline.id if section.baseline else cases[0].id
    groups = [conv_group(setting, "flags", MATRIX, workload, cases, baseline)]
    cases = [
        replace(case, need=min(case.need, Need.REPORT), sampling=replace(case.sampling, least=1))
        for case in cases
    ]
    for name, shape in enabled(section.workloads).items():
        described = {"part": "workload", "name_given": name}
        groups.append(conv_group(setting, "flags", f"workload:{name}", shape, cases, baseline, **described))
    found: dict[str, list[Group] | Search] = {"flags": groups}
    if section.bisect:
        fast, slow = case_of(section.bisect.fast), case_of(section.bisect.slow)
        if fast and slow:
            ends = [replace(fast, id=variants.FAST, label=""), replace(slow, id=variants.SLOW, label="")]
            found[CAUSE_JOB] = Search(
                [conv_group(setting, "flags", CAUSE, workload, ends, variants.SLOW)], "flags"
            )
    return found
