import ctypes
import platform
import shutil
from dataclasses import replace

import pytest

from convlab.experiments import load_config
from convlab.experiments.flags.cases import cell_case
from convlab.experiments.flags.config import Cell
from convlab.machine.host import describe
from convlab.report.evidence import differing_remarks
from convlab.toolchain import flags
from convlab.toolchain.build import run_build
from convlab.toolchain.dependencies import files_of
from convlab.toolchain.spec import Build

HOST = describe(["g++", "clang++", "no-such-compiler"])
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")


def study(compiler, *options):
    config = load_config(local=False)
    cell = config.flags.baseline.model_copy(update={"source": "rows-int-plain"})
    return replace(cell_case(config.flags, config, cell).build, compiler=compiler, flags=options)


def test_origins_overrides_and_malformed_flags(monkeypatch):
    monkeypatch.setenv("CFLAGS", "-fno-plt")
    monkeypatch.setattr(flags, "interpreter_flags", lambda: [("-fwrapv",), ("-O2",)])
    user = ["-O3", "-fno-wrapv", "-DNDEBUG[-march=native]"]
    notes = flags.annotate(["-fwrapv", "-O2", "-fno-plt", *user, "-std=c++20"], user, "setuptools")
    assert [(n["flag"], n["origin"], n["overridden_by"], bool(n["malformed"])) for n in notes] == [
        ("-fwrapv", "interpreter", "-fno-wrapv", False),
        ("-O2", "interpreter", "-O3", False),
        ("-fno-plt", "environment", None, False),
        ("-O3", "user", None, False),
        ("-fno-wrapv", "user", None, False),
        ("-DNDEBUG[-march=native]", "user", None, True),
        ("-std=c++20", "torch", None, False),
    ]


def test_what_cannot_work_here_is_skipped_with_the_reason(tmp_path):
    def outcome(build, host=HOST):
        record = run_build(build, host, tmp_path, 60)
        return record["status"], record["reason"]

    assert outcome(study("no-such-compiler")) == ("skipped", "the compiler no-such-compiler is not installed")
    arm = replace(HOST, architecture="aarch64")
    assert outcome(study("g++", "-O3", "-mavx2"), arm) == ("skipped", "-mavx2 is for x86 only")
    assert outcome(study("g++", "-fno-such-flag"))[0] == "failed"


@on_x86
def test_an_instruction_set_that_the_cpu_lacks_is_skipped(tmp_path):
    assert "lacks" in run_build(study("g++", "-mavx512er"), HOST, tmp_path, 60)["reason"]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_remarks_and_vector_width(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    fast = run_build(study(compiler, "-O3"), HOST, tmp_path / "fast", 60)
    slow = run_build(study(compiler, "-O1", "-fno-tree-vectorize"), HOST, tmp_path / "slow", 60)
    assert (fast["vector_bits"], slow["vector_bits"]) == (128, 0)
    assert any(
        "x < columns" in source and "vectorized" in said
        for _, source, said, _ in differing_remarks(fast, slow)
    )


def test_flags_and_paths_never_reach_a_shell(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = tmp_path / "a $(touch path); b.cpp"
    source.write_text("int f() { return 1; }")
    build = Build("x", "library", "g++", ("-DA=$(touch flag);{}",), (source,))
    assert run_build(build, HOST, tmp_path / "out", 60)["status"] == "ok"
    assert {path.name for path in tmp_path.iterdir()} == {source.name, "out"}


def test_a_compiler_that_hangs_is_stopped(tmp_path):
    compiler = tmp_path / "slow-cc"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version -o "$1" = -MM ] || sleep 600\necho 1')
    compiler.chmod(0o755)
    record = run_build(study(str(compiler)), describe([str(compiler)]), tmp_path, 0.3)
    assert (record["status"], record["reason"]) == ("failed", "did not compile within 0.3 s")


def test_headers_are_the_ones_that_the_compiler_reads(tmp_path):
    folder = tmp_path / "my $ #headers"
    folder.mkdir()
    for name in ("chosen.h", "unused.h"):
        (folder / name).touch()
    source = tmp_path / "a.cpp"
    source.write_text(
        '#include NAME\n#if 0\n#include "unused.h"\n#endif\n#include "later.h"\n#include <vector>\n'
    )
    build = Build("x", "library", "g++", ('-DNAME="chosen.h"', "-isystem", str(folder)), (source,))
    assert [path.name for path in files_of(build).paths] == ["a.cpp", "chosen.h"]
    (folder / "later.h").write_text("#include <torch/extension.h>\n")
    assert [path.name for path in files_of(build).paths] == ["a.cpp", "chosen.h", "later.h"]
    assert files_of(build).needs_torch


def cell(compiler, text):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    workload = {"input": [1, 2, 20, 20], "weight": [2, 2, 3, 3]}
    config = load_config(
        [], {"flags": {"workload": workload, "compilers": {"gcc": compiler}, "sets": {"O2": text}}}
    )
    return cell_case(config.flags, config, Cell(compiler="gcc", set="O2", source="rows-int-plain")).build


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
@pytest.mark.parametrize("text", ["pgo -O2", "pgo -O2 -flto", "pgo setuptools -O3", "-O2 -flto"])
def test_profile_guided_and_link_time_builds_work(compiler, text, tmp_path):
    record = run_build(cell(compiler, text), HOST, tmp_path, 60)
    if "llvm-profdata" in record["reason"]:
        pytest.skip(record["reason"])
    assert (record["status"], record["ineffective"]) == ("ok", [])
    assert (
        ("-fprofile-use" in record["commands"][-1])
        == any(path.suffix in (".gcda", ".profdata") for path in tmp_path.iterdir())
        == ("pgo" in text)
    )
    assert ctypes.CDLL(str(tmp_path / "library.so")).convlab_conv2d


@pytest.mark.parametrize(
    ("compiler", "text", "warning"),
    [
        ("g++", "-O2 -fprofile-use", "profile count data file not found"),
        ("g++", "-O2 -fgnu89-inline", "is valid for C/ObjC but not for C++"),
        ("clang++", "-O2 -finline-limit=9", "is not supported"),
    ],
)
def test_a_flag_that_did_nothing_is_noted(compiler, text, warning, tmp_path):
    [found] = run_build(cell(compiler, text), HOST, tmp_path, 60)["ineffective"]
    assert warning in found
