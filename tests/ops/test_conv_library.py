"""The first-use build, on a stand-in source tree that compiles in a moment."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import pytest

from convlab.ops import library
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
