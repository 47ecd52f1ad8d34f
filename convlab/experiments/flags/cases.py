"""One convolution under compilers × flag sets × sources, and through torch's two build routes."""

from dataclasses import replace
from typing import Literal

from convlab.config.schema import FORMS, INDICES, PRAGMAS, Cell, Config
from convlab.convolution.cases import CLAIM_ROUNDS, COMPILER, Setting, conv_group, kernel_case, subject
from convlab.experiments.flags.matrix import cells, enabled
from convlab.measure.model import Case, Group
from convlab.paths import CSRC
from convlab.toolchain.spec import STUDY, Build

MATRIX, CAUSE, CAUSE_JOB = "matrix", "cause", "flags-cause"


def _study_build(
    name: str,
    kind: Literal["library", "setuptools", "jit"],
    compiler: str,
    flags: tuple[str, ...],
    source: str,
) -> Build:
    form, index, pragmas = source.split("-")
    defines = (f"-D{FORMS[form]}", f"-DSTUDY_INDEX={INDICES[index]}", f"-D{PRAGMAS[pragmas]}")
    binding = () if kind == "library" else (CSRC / "bindings/study_extension.cpp",)
    return Build(
        name,
        kind,
        compiler,
        flags,
        (STUDY / "conv3x3.cpp", *binding),
        defines=defines,
        x86_only=form == "avx",
    )


def cell_case(config: Config, cell: Cell) -> Case | None:
    """None if a part of the cell is switched off."""
    assert config.flags
    compiler, flags = config.flags.compilers[cell.compiler], config.flags.sets[cell.set]
    kernel = config.kernels.get(cell.source)
    if compiler is None or flags is None or (cell.source in config.kernels and not kernel):
        return None
    if kernel:
        case = kernel_case(cell.variant, kernel, compiler, flags)
    else:
        build = _study_build(cell.variant, "library", compiler, flags, cell.source)
        case = Case(cell.variant, subject("native:kernel"), build=build)
    for_claim = cell.set.startswith("thread-") and cell.source in ("rows-int-pragmas", "rows-int-noO3")
    if for_claim and cell.source == "rows-int-pragmas":  # the claims of equality
        case = replace(case, least_samples=8, least_rounds=CLAIM_ROUNDS)
    return replace(case, parameters={**case.parameters, **cell.model_dump()}, essential=for_claim)


def jobs(setting: Setting) -> dict[str, list[Group]]:
    config, section = setting.config, setting.config.flags
    assert section
    cases = [case for cell in cells(section, enabled(config.kernels)) if (case := cell_case(config, cell))]
    for name, route in enabled(section.routes).items():
        variant = f"route | {name}"
        build = _study_build(variant, route.tool, COMPILER, route.flags, route.source)
        parameters = {"route": name, "tool": route.tool, "source": route.source}
        cases.append(
            Case(variant, subject("torch_conv:extension"), build=build, essential=True, parameters=parameters)
        )
    found = {
        "flags": [conv_group(setting, "flags", MATRIX, section.workload, cases, section.baseline.variant)]
    }
    if section.bisect:
        fast, slow = cell_case(config, section.bisect.fast), cell_case(config, section.bisect.slow)
        if fast and slow:
            ends = [replace(fast, variant="fast"), replace(slow, variant="slow")]
            found[CAUSE_JOB] = [conv_group(setting, "flags", CAUSE, section.workload, ends, "slow")]
    return found
