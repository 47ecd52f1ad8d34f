import ctypes
import os
import platform
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from support import plan_for, run_of, synthetic_run

from convlab.ops import library
from convlab_base.errors import UserError
from convlab_lab import reads
from convlab_lab.experiments import load_config
from convlab_lab.experiments.flags.cases import POST, WITHOUT_PRAGMA, cell_case
from convlab_lab.experiments.flags.claims import _this_python
from convlab_lab.experiments.flags.config import Cell
from convlab_lab.machine.host import describe
from convlab_lab.measure.subject import CaseFailed
from convlab_lab.measure.user_code import load_built
from convlab_lab.report.evidence import differing_remarks
from convlab_lab.toolchain import cache, evidence, flags
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.spec import LAYOUTS, Build, in_layout

HOST = describe(["gcc", "g++", "clang++", "no-such-compiler"])
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86 CPU")


@pytest.fixture(autouse=True)
def own_folders(tmp_path_factory, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVLAB_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.chdir(tmp_path)


def built(build, host=HOST, timeout=120):
    return Builder(host, timeout)([build])[build]


def users_files(record):
    return {name for name, content in record["reads"].items() if content and reads.is_users(name)}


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
        record = built(build, host)[0]
        return record["status"], record["reason"]

    assert outcome(study("no-such-compiler")) == ("skipped", "the compiler no-such-compiler is not installed")
    arm = replace(HOST, architecture="aarch64")
    assert outcome(study("g++", "-O3", "-mavx2"), arm) == ("skipped", "-mavx2 is for x86 only")
    assert outcome(study("g++", "-fno-such-flag"))[0] == "failed"


@on_x86
def test_an_instruction_set_that_the_cpu_lacks_is_skipped(tmp_path):
    assert "lacks" in built(study("g++", "-mavx512er"))[0]["reason"]


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_remarks_and_vector_width(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    fast = built(study(compiler, "-O3"))[0]
    slow = built(study(compiler, "-O1", "-fno-tree-vectorize"))[0]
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
    assert built(build)[0]["status"] == "ok"
    assert {path.name for path in tmp_path.iterdir()} == {source.name}


def test_a_compiler_that_hangs_is_stopped(tmp_path):
    compiler = tmp_path / "slow-cc"
    compiler.write_text('#!/bin/sh\n[ "$1" = --version ] || sleep 600\necho 1')
    compiler.chmod(0o755)
    record = built(study(str(compiler)), describe([str(compiler)]), 0.3)[0]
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
    (folder / "later.h").write_text("#include <Python.h>\n")
    record = built(build)[0]
    assert users_files(record) == {"a.cpp", "my $ #headers/chosen.h", "my $ #headers/later.h"}
    assert record["needs_torch"]


def offsets(record, artifact, function):
    """Where the function starts within a cache line, in each layout."""
    listings = (
        subprocess.check_output(["nm", in_layout(artifact, k)], text=True) for k in range(record["layouts"])
    )
    return [int(re.search(rf"(\w+) [Tt] {function}$", listing, re.M)[1], 16) % 64 for listing in listings]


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
    record, artifact = built(cell(compiler, text))
    if "llvm-profdata" in record["reason"]:
        pytest.skip(record["reason"])
    assert (record["status"], record["ineffective"]) == ("ok", [])
    assert (
        ("-fprofile-use" in record["commands"][-1])
        == any(path.suffix in (".gcda", ".profdata") for path in artifact.parents[1].iterdir())
        == ("pgo" in text)
    )
    assert offsets(record, artifact, "convlab_conv2d") == [0, 16, 32, 48]


@pytest.mark.parametrize(
    ("compiler", "text", "warning"),
    [
        ("g++", "-O2 -fprofile-use", "profile count data file not found"),
        ("g++", "-O2 -fgnu89-inline", "is valid for C/ObjC but not for C++"),
        ("clang++", "-O2 -finline-limit=9", "is not supported"),
    ],
)
def test_a_flag_that_did_nothing_is_noted(compiler, text, warning, tmp_path):
    [found] = built(cell(compiler, text))[0]["ineffective"]
    assert warning in found


def wrapper(path, program):
    path.write_text(f'#!/bin/sh\nexec {program} "$@"\n')
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("command", ["g++ -DSEEN", "env g++ -DSEEN", "'{}' -DSEEN", "{}"])
def test_a_compiler_may_be_a_command_with_a_launcher_and_options(command, tmp_path):
    command = command.format(wrapper(tmp_path / "my mpicxx", "g++" if "SEEN" in command else "g++ -DSEEN"))
    (tmp_path / "seen.h").write_text('extern "C" int seen() { return 7; }')
    (tmp_path / "a.cpp").write_text('#ifdef SEEN\n#include "seen.h"\n#endif\n')
    build = Build("x", "library", command, ("setuptools", "-O1"), (tmp_path / "a.cpp",))
    record, artifact = built(build, describe([command]))
    assert users_files(record) >= {"a.cpp", "seen.h"}
    assert ctypes.CDLL(str(artifact)).seen() == 7


@pytest.mark.parametrize(("tool", "command"), [("jit", "{}"), ("setuptools", "env {} -pthread")])
def test_the_routes_run_under_any_compiler_name_and_ninja_status(tool, command, tmp_path, monkeypatch):
    command = command.format(wrapper(tmp_path / "mpicxx", "g++"))
    monkeypatch.setenv("CXX", command)
    monkeypatch.setenv("NINJA_STATUS", "[%f/%t %es] it's ")
    record = built(replace(study(command, "-O3"), kind=tool), describe([command]))[0]
    assert (record["status"], record["vector_bits"] is None) == ("ok", False), record["reason"]
    assert (len(record["commands"]), record["layouts"]) == (2, LAYOUTS)
    assert all("mpicxx" in line for line in record["commands"])
    assert ("-pthread" in record["commands"][0]) == ("-pthread" in command)
    origins = {flag["flag"]: flag["origin"] for flag in record["flags"]}
    assert origins["-O3"] == "user"
    assert not [flag for flag in origins if not flag.startswith("-") or flag.startswith(("-o ", "-I", "-M"))]


@pytest.mark.parametrize(
    ("flag", "only_for"),
    [
        ("-mtune=neoverse-n1", "Arm"),
        ("-march=armv8.2-a", "Arm"),
        ("-mtune=skylake-avx512", "x86"),
        ("-march=x86-64-v3", "x86"),
        ("-march=znver4", "x86"),
        ("-mtune=native", None),
        ("-mtune=generic", None),
    ],
)
def test_which_architecture_a_flag_is_for(flag, only_for):
    reasons = {flags.foreign_architecture([flag], is_x86) for is_x86 in (True, False)} - {None}
    assert reasons == ({f"{flag} is for {only_for} only"} if only_for else set())


def test_on_arm_the_posts_builds_work_and_show_the_cause(tmp_path):
    compiler = "aarch64-linux-gnu-g++"
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    config = load_config([], {"flags": {"compilers": {"gcc": compiler}}}, local=False)
    plan = plan_for(config, architecture="aarch64", compilers=describe([compiler]).compilers)
    cases = {case.id: case for job in plan.jobs(["flags"]) for case in job.groups[0].cases}
    vectorised = {}
    for id in (*POST.values(), *WITHOUT_PRAGMA.values(), "fast", "slow"):
        record = built(cases[id].build, plan.setting.host)[0]
        assert (record["status"], record["layouts"]) == ("ok", LAYOUTS), (id, record["reason"])
        vectorised[id] = any(remark["vectorised"] for remark in record["remarks"])
    assert (vectorised["fast"], vectorised["slow"]) == (True, False)


@pytest.mark.parametrize("wrapping", ["-fwrapv", "-fno-strict-overflow"])
def test_one_fix_undoes_the_flag_of_every_python(wrapping, tmp_path):
    fixed = built(study("g++", wrapping, "-O3", "-fno-wrapv"))[0]
    assert fixed["vector_bits"] == 128


@pytest.mark.parametrize(
    ("passed", "said"),
    [
        ("-fwrapv", "passes -fwrapv."),
        ("-fno-strict-overflow", "passes -fno-strict-overflow, which implies -fwrapv."),
        ("-O2", "passes neither"),
    ],
)
def test_the_answer_names_the_flag_of_the_python_that_ran(passed, said):
    record = synthetic_run(lambda *case: 1e-3, experiments=["flags"])
    record.jobs["flags"]["builds"] = {"route | setuptools": {"flags": flags.annotate([passed], [], "jit")}}
    [note] = _this_python(run_of(record))
    assert said in note


def test_a_libstdcxx_older_than_the_compiler_is_named(tmp_path, monkeypatch):
    """The build is linked against a stand-in from the future, and the real one is loaded."""
    (tmp_path / "versions").write_text("GLIBCXX_3.4.99 { global: *; };")
    newer, made = tmp_path / "newer.so", tmp_path / "built.so"
    for source, *options in (
        ("int f() { return 0; }", newer, f"-Wl,-soname,libstdc++.so.6,--version-script={tmp_path}/versions"),
        ("int f(); int g() { return f(); }", made, newer),
    ):
        command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-x", "none", "-o", *options]
        subprocess.run(command, input=source, text=True, check=True)
    cause = r"libstdc\+\+\.so\.6\S*, which is older than the compiler and lacks GLIBCXX_3\.4\.99"
    with pytest.raises(CaseFailed, match=cause):
        load_built(str(made))
    monkeypatch.setattr(library, "build_library", lambda part: made)
    with pytest.raises(UserError, match=cause):
        library.function("g", part="stand-in")


def kernel(folder, code, *options, compiler="gcc"):
    (folder / "a.c").write_text(code)
    return Build("x", "library", compiler, options, (folder / "a.c",))


def answer(build):
    record, artifact = built(build)
    return ctypes.CDLL(str(artifact)).f() if record["status"] == "ok" else record["status"]


def archive(folder, value):
    command = "gcc -fPIC -c -x c - -o impl.o && ar rc libimpl.a impl.o"
    subprocess.run(
        command, shell=True, input=f"int g() {{ return {value}; }}", text=True, cwd=folder, check=True
    )


def test_a_missing_library_is_tried_again_and_a_rebuilt_one_is_linked_again(tmp_path):
    build = kernel(tmp_path, "int g(); int f() { return g(); }", "-O2", "-L.", "-limpl")
    assert answer(build) == "failed"
    for value in (1, 2):
        archive(tmp_path, value)
        assert answer(build) == value


def test_a_response_file_is_read_and_keeps_its_place(tmp_path):
    build = kernel(tmp_path, "int f() { return A + B; }", "@opts.rsp", "-UB", "-DB=10")
    (tmp_path / "opts.rsp").write_text("@inner.rsp -DB=20")
    for value in (1, 2):
        (tmp_path / "inner.rsp").write_text(f"-DA={value}")
        assert answer(build) == 10 + value


def test_a_header_that_hides_another_is_noticed_and_undoing_that_builds_nothing(tmp_path):
    for folder in ("first", "second"):
        (tmp_path / folder).mkdir()
    (tmp_path / "second/v.h").write_text("#define V 2")
    build = kernel(tmp_path, "#include <v.h>\nint f() { return V; }", "-Ifirst", "-Isecond")
    before = built(build)
    (tmp_path / "first/v.h").write_text("#define V 1")
    assert answer(build) == 1
    (tmp_path / "first/v.h").unlink()
    assert built(build) == before


@pytest.mark.parametrize("name", ["build.json", "layout-0/library.so", "layout-2/library.so"])
def test_a_cached_build_that_was_cut_short_is_built_again(tmp_path, name):
    build = kernel(tmp_path, "int f() { return 3; }")
    entry = built(build)[1].parents[1]
    os.truncate(entry / name, 100)
    assert built(build)[1].parents[1] != entry
    assert answer(build) == 3


def test_builds_that_go_unused_leave_the_cache(tmp_path):
    old, used = (built(kernel(tmp_path, f"int f() {{ return {n}; }}"))[1].parents[1] for n in (1, 2))
    for path in (old, used, old.with_name(".pruned")):
        os.utime(path, (0, 0))
    built(kernel(tmp_path, "int f() { return 2; }"))
    assert (old.exists(), used.exists()) == (False, True)
    assert cache.find(used.name.partition("-")[0], tmp_path)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_layouts_move_each_function_and_keep_its_instructions_and_alignment(tmp_path, compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    code = "__attribute__((aligned(64))) int wide() { return 1; } int f(int n) { return n * n + 7; }"
    record, artifact = built(kernel(tmp_path, code, "-O2", compiler=compiler), describe([compiler]))
    assert offsets(record, artifact, "f") == [0, 16, 32, 48]
    assert offsets(record, artifact, "wide") == [0] * LAYOUTS
    libraries = [ctypes.CDLL(str(in_layout(artifact, k))) for k in range(LAYOUTS)]
    assert len({ctypes.string_at(library.f, 7) for library in libraries}) == 1
    assert {library.f(3) for library in libraries} == {16}


def test_a_linker_without_scripts_gives_one_layout(tmp_path):
    if not shutil.which("ld.gold"):
        pytest.skip("gold is not installed")
    build = kernel(tmp_path, "int f() { return 3; }", "-fuse-ld=gold")
    assert (built(build)[0]["layouts"], answer(build)) == (1, 3)


def test_sve_code_counts_as_vectorised():
    assert evidence.widest_in("  4c:\tfmla\tz0.s, p0/m, z1.s, z2.s") == 128
    assert evidence.widest_in("  4c:\tfmadd\ts0, s1, s2, s0") == 0
