"""The first-use build, on a stand-in source tree that compiles in a moment."""

import ctypes
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from convlab.ops import builds, library
from convlab_base.errors import UserError


@pytest.fixture
def header(tmp_path, monkeypatch):
    sources = tmp_path / "csrc" / "tuned"
    sources.mkdir(parents=True)
    (sources / "answer.cpp").write_text(
        '#include "tuned/answer.h"\n'
        'extern "C" __attribute__((visibility("default"))) int answer() { return kAnswer; }\n'
    )
    (sources / "answer.h").write_text("constexpr int kAnswer = 1;\n")
    monkeypatch.setattr(library, "CSRC", sources.parent)
    monkeypatch.setitem(library.PARTS, "main", library.Part("float", ("tuned/*.cpp",)))
    monkeypatch.setenv("CONVLAB_CACHE", str(tmp_path / "cache"))
    return sources / "answer.h"


@pytest.mark.usefixtures("header")
def test_simultaneous_first_uses_build_once_and_say_so(capsys):
    with ThreadPoolExecutor(3) as pool:
        (path,) = set(pool.map(lambda _: library.build_library(), range(3)))
    assert library.build_library() == path
    assert capsys.readouterr().err.count("compiling") == 1


def test_a_changed_header_or_flag_makes_a_new_library(header, monkeypatch):
    first = library.build_library()
    header.write_text("constexpr int kAnswer = 2;\n")
    second = library.build_library()
    monkeypatch.setenv("CONVLAB_ARCH_FLAGS", "-O1")
    assert library.build_library() != second
    assert [ctypes.CDLL(str(path)).answer() for path in (first, second)] == [1, 2]


def test_a_failed_build_shows_the_compilers_message_and_leaves_no_library(header, tmp_path):
    header.write_text("#error out of cheese\n")
    with pytest.raises(UserError, match="out of cheese"):
        library.build_library()
    assert not list(tmp_path.rglob("*.so"))


@pytest.mark.usefixtures("header")
def test_without_a_compiler_the_error_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    with pytest.raises(UserError, match="apt install"):
        library.build_library()
    monkeypatch.setenv("CXX", "missing++")
    with pytest.raises(UserError, match="missing"):
        library.build_library()


def test_an_unusable_cache_names_the_setting(header, monkeypatch):
    monkeypatch.setenv("CONVLAB_CACHE", str(header))
    with pytest.raises(UserError, match="CONVLAB_CACHE"):
        library.build_library()


@pytest.mark.usefixtures("header")
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_library_that_was_cut_short_is_built_again(kept):
    path = library.build_library()
    os.truncate(path, int(kept * path.stat().st_size))
    assert ctypes.CDLL(str(library.build_library())).answer() == 1


def test_unused_libraries_leave_the_cache(header, monkeypatch):
    monkeypatch.setattr(builds, "_KEPT_BUILDS", 3)
    used = library.build_library()
    others = [used.with_name(f"convlab-main-{days}.so") for days in (1, 2, 40)]
    for path, days in zip([used, *others], (50, 1, 2, 40), strict=True):
        path.touch()
        os.utime(path, (time.time() - days * 86400,) * 2)
    (mine := used.with_name("notes.txt")).touch()
    library.build_library()
    header.write_text("constexpr int kAnswer = 2;\n")
    new = library.build_library()
    assert set(used.parent.glob("*.so")) == {used, new, others[0]} and mine.exists()


@pytest.mark.usefixtures("header")
def test_a_warm_cache_needs_no_compiler_if_its_library_runs_here(tmp_path, monkeypatch):
    built = library.build_library()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CXX", raising=False)
    assert library.build_library() == built
    monkeypatch.setattr(builds, "missing_instructions", lambda code: ["avx512f"])
    with pytest.raises(UserError, match="found no C"):
        library.build_library()


def test_a_library_lists_the_instructions_that_it_needs(monkeypatch):
    code = library.build_library().read_bytes()
    assert not builds.missing_instructions(code)
    has_avx = library.function("convlab_vector_bytes")() >= 32
    monkeypatch.setattr(builds, "cpu_features", list)
    assert ("avx" in builds.missing_instructions(code)) == has_avx


@pytest.mark.parametrize("cached", [[], ["main"]])
def test_what_cannot_be_built_is_left_to_torch_with_one_message(cached, tmp_path):
    script = """
import sys, torch, convlab
assert not {"torch._dynamo", "torch._inductor"} & set(sys.modules)
for size in (40, 41):
    convlab.enable()
    weight = torch.ones(32, 1, 5, 5, requires_grad=True)
    torch.conv2d(torch.ones(8, 32, size, size), weight, groups=32).sum().backward()
    assert weight.grad.eq(8 * (size - 4) ** 2).all()
"""
    (tmp_path / "ops").mkdir()
    for part in cached:
        shutil.copy(library.build_library(part), tmp_path / "ops")
    variables = os.environ | {"CONVLAB_CACHE": str(tmp_path), "CXX": "missing++"}
    result = subprocess.run([sys.executable, "-c", script], env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("torch does the work") == 1
