"""Reading build logs: which lines count, and what is taken from them."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import distributions

import numpy as np
import pytest
from support import ROOT

from convlab_base.errors import UserError
from convlab_lab.diagnose.blame import read_build

LOGS = ROOT / "tests/fixtures/logs"
COMPILE, LINK = "gcc -O2 -DA=1 -fPIC -c src/a.c -o a.o", "gcc -shared a.o -Wl,-z,now -o a.so"
PLAIN = ["gcc -O2 -DA=1 -fPIC", "gcc -shared -Wl,-z,now"]


@pytest.fixture
def read(tmp_path, monkeypatch):
    """Reads a log for sources in tmp_path/mine/src."""
    (tmp_path / "mine/src").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "mine")

    def run(log, *names):
        (tmp_path / "build.log").write_bytes(log if isinstance(log, bytes) else log.encode())
        sources = [tmp_path / "mine/src" / name for name in names or ["a.c"]]
        return read_build("slow", tmp_path / "build.log", sources)

    return run


def lines(reading):
    return [shlex.join([line.compiler, *line.flags]) for line in reading.recipe]


@pytest.mark.parametrize(
    "prefix",
    [
        "2024-05-01T10:11:12.1234567Z ",
        "build (gcc)\tRun make\t2024-05-01T10:11:12.1234567Z ",
        "2024-05-01T10:11:12.123456Z 01O ",
        "[2024-05-01T10:11:12.123Z] ",
        "2024-05-01 10:11:12,123   ",
        "[10:11:12] ",
        "#8 12.34 ",
        "2024-05-01T10:11:12.1234567Z #8 12.34   ",
        "DEBUG ",
        "builder-1  | ",
        "\x1b[91m\x1b[0m      ",
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_what_comes_before_every_line(read, prefix, ending):
    log = ["gcc -O2 \\", "  -DA=1 -fPIC \\", "  -c src/a.c -o a.o", "it's done", LINK]
    assert lines(read("\ufeff" + "".join(prefix + line + ending for line in log))) == PLAIN


@pytest.mark.parametrize(
    "form",
    [
        "[1/2] {}",
        "[ 50% 1/2 0.1s] : && {} && :",
        "$ {} > /dev/null 2>&1",
        "+ CCACHE_DISABLE=1 /usr/bin/ccache {} 2>&1 | tee log",
        "libtool: compile:  {}",
        "/bin/sh ../libtool --tag=CC --mode=compile gcc -O0 -c src/a.c -o a.lo\nlibtool: link: {}",
        "(cd . && sccache {})",
        "cmake -E __run_co_compile --launcher=ccache --source=src/a.c -- {}",
        "depbase=`echo a.o | sed 's|[^/]*$|.deps/&|'`;\\\n{} -MD -MP -MF $depbase.Tpo &&\\\nmv -f x y",
        "INFO:root:{} -Wp,-MMD,.a.d",
        "{} -Wl,--dependency-file=CMakeFiles/a.dir/link.d",
        "{} -Xlinker --dependency-file -Xlinker CMakeFiles/a.dir/link.d",
    ],
)
def test_what_surrounds_a_command(read, form):
    reading = read(f"{form.format(COMPILE)}\n{form.format(LINK)}")
    assert (lines(reading), reading.notes) == (PLAIN, [])


def test_probes_and_other_targets_count_for_nothing(read):
    log = f"""checking for gcc option to enable C11... none needed
configure:3412: gcc -o conftest -g -O0 conftest.c -lm >&5
gcc -O0 -E src/a.c -o a.i
gcc -O0 -c tests/a.c -o tests/a.o
gcc -O1 -c src/b.c -o b.o
{COMPILE.replace("src/a.c", "`test -f 'src/a.c' || echo './'`src/a.c")}
gcc -fsanitize=address b.o tests/a.o -o tool
{LINK}
gcc -ffast-math src/c.c -o c
"""
    assert lines(read(log)) == PLAIN
    assert lines(read(log, "b.c", "a.c"))[:2] == ["gcc -O1", PLAIN[0]]


def test_of_libtools_two_objects_the_linked_one_counts(read):
    reading = read(f"{COMPILE}\ngcc -O2 -c src/a.c -o static.o >/dev/null 2>&1\n{LINK}")
    assert lines(reading) == PLAIN
    assert "compiles a.c in 2 ways" in reading.notes[0]


@pytest.mark.parametrize("library", ["libmine.a", "-L. -lmine"])
def test_the_link_is_found_through_a_static_library(read, library):
    reading = read(f"{COMPILE}\nar qc libmine.a a.o\ngcc main.o {library} -flto -o program")
    assert [flag for flag in reading.recipe[1].flags if not flag.startswith("-L")] == ["-flto"]
    assert reading.notes == []


@pytest.mark.parametrize(
    "log",
    [
        "cd /their/build && gcc -I../include -I/their/gone -include /their/include/x.h -c ../src/a.c",
        "make[1]: Entering directory `/their/src'\nmake[2]: Entering directory '/their/b/c'\n"
        "make[2]: Leaving directory '/their/b/c'\ngcc -I../include -include ../include/x.h -c a.c",
        "ninja: Entering directory `build'\n[1/1] gcc -I../include -include ../include/x.h -c ../src/a.c",
        "$ cd /their\n$ gcc -Iinclude -include include/x.h -c /their/src/a.c",
        "cd /their && gcc @build/flags.rsp -c src/a.c",
        "cd /their && gcc @build/all.rsp",
        '[{"directory": "/their", "command": "gcc -Iinclude -include include/x.h -c src/a.c"}]',
        '[\n{"directory": "/their", "arguments": ["ccache", "gcc", "@build/all.rsp"]}]',
    ],
)
def test_the_logs_folders_become_the_users(read, tmp_path, log):
    mine = tmp_path / "mine"
    for name, text in {
        "include/x.h": "",
        "build/flags.rsp": "-Iinclude\r\n-include 'include/x.h'\n",
        "build/all.rsp": "@build/flags.rsp -c src/a.c",
    }.items():
        (mine / name).parent.mkdir(exist_ok=True)
        (mine / name).write_text(text)
    assert read(log).recipe[0].flags == (f"-I{mine}/include", "-include", f"{mine}/include/x.h")


def test_quotes_and_spaces(read):
    log = """g++ -DV=\\"1\\" '-DW="a; b"' -c '/s/my a.cpp' -o '/b/my a.o'\ng++ '/b/my a.o' -fopenmp"""
    compiling, linking = read(log, "my a.cpp").recipe
    assert (compiling.flags, linking.flags) == (('-DV="1"', '-DW="a; b"'), ("-fopenmp",))


@pytest.mark.parametrize(
    "flag",
    [
        "-fplugin=x.so", "-wrapper", "-B .", "-specs=x", "-save-temps", "-fdump-tree-all", "-Wl,-Map=x",
        "-Wl,-Map -Wl,x", "-fprofile-generate=/x", "-fopt-info-vec=x", "-fuse-ld=/x/ld", "-Xclang -load",
        "-Wl,-O1,-plugin,x.so", "-Wa,-al=x",
    ],
)  # fmt: skip
def test_a_flag_that_would_run_or_write_something_is_left_out(read, flag):
    reading = read(f"{COMPILE} {flag}\n{LINK} {flag}")
    assert lines(reading) == PLAIN
    assert f"left out {flag.split()[0]}" in reading.notes[0]


@pytest.mark.parametrize("flag", ["-fno-such-flag", "-march=nosuch", "-lnosuch", "-fuse-ld=nosuch", "gone.a"])
def test_what_this_machine_lacks_is_left_out(read, flag):
    reading = read(f"{COMPILE} {flag}\n{LINK} {flag}")
    assert lines(reading) == PLAIN
    [note] = reading.notes
    assert note.startswith(f"left out {flag}, which")


def test_a_packages_headers_are_this_pythons(read):
    reading = read("gcc -I/their/env/lib/python3.9/site-packages/numpy/core/include -c /their/src/a.c")
    assert reading.recipe[0].flags == (f"-I{np.get_include()}",)


@pytest.mark.parametrize(
    "typed", ["g++ -O3 \\\r\n -g", "g++ -O3\n  -g\n", "$ g++ -O3 -g", "ccache g++ -O3 -g"]
)
def test_a_typed_command(typed, tmp_path):
    assert lines(read_build("fast", typed, [tmp_path / "a.cpp"])) == ["g++ -O3 -g"] * 2


def test_only_an_installed_compiler_of_a_known_family_is_taken(read, tmp_path):
    script = tmp_path / "mine/their-gcc"
    script.write_text("#!/bin/sh\n")
    script.chmod(0o755)
    for name, local in [
        ("./their-gcc", "gcc"),
        ("/gone/bin/g++-99", "g++"),
        ("riscv64-linux-gnu-gcc", "gcc"),
    ]:
        reading = read(f"{name} -O1 src/a.c")
        assert lines(reading) == [f"{local} -O1"] * 2
        assert f"{name} is not installed here, so the local {local} stands in" in reading.notes[0]
    with pytest.raises(UserError, match="no line compiles"):
        read("./build.sh -O1 -c src/a.c")


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        ("", "no line compiles a.c. Make it verbose"),
        ("[ 50%] Building C object a.c.o\n", "no line compiles a.c. Make it verbose"),
        ("gcc -O2 -c b.c", "no line compiles a.c. It compiles b.c."),
        ("gcc @gone.rsp -c a.c", "the response file gone.rsp holds flags, and is not here"),
        ("gcc -g –O2 -c a.c", "en dash"),
        ('[{"command": "gcc -c a.c"', "line 1 is not valid JSON"),
        ('[{"file": "a.c"}]', 'must have a "command"'),
        (COMPILE.encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_log_that_cannot_serve_says_why(read, log, cause):
    with pytest.raises(UserError, match=r"build\.log: ") as refusal:
        read(log)
    assert cause in str(refusal.value)


def test_a_pasted_line_is_meant_for_the_sources_whatever_it_names(tmp_path):
    reading = read_build("slow", "[1/2] ccache g++ -O1 -c other.cpp -o other.o", [tmp_path / "a.cpp"])
    assert lines(reading) == ["g++ -O1"] * 2
    assert "gets the flags of other.cpp" in reading.notes[0]


def test_the_downloaded_cmake_log():
    reading = read_build("slow", LOGS / "cmake/slow.log", [LOGS / "cmake/assemble.cpp"])
    assert [" ".join(line.flags) for line in reading.recipe] == [
        "-Dcore_EXPORTS -O3 -DNDEBUG -std=gnu++20 -fPIC -fvisibility=hidden -fno-stack-protector -Os "
        "-ffunction-sections -fdata-sections",
        "-fPIC -O3 -Wl,-s -Wl,--gc-sections -shared",
    ]


def build(folder, files, *commands):
    """The output of real commands on a small project, which is then moved, as if it were another's."""
    for name, text in ({"src/a.c": '#include "a.h"\nint a;\n', "include/a.h": ""} | files).items():
        (folder / "theirs" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "theirs" / name).write_text(text)
    env = {"PATH": os.environ["PATH"], "CC": "gcc", "CCACHE_DIR": folder / "ccache", "HOME": folder}
    options = {"cwd": folder / "theirs", "env": env, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    log = b"".join(subprocess.run(command, check=True, **options).stdout for command in commands)
    shutil.copytree(folder / "theirs", folder / "mine", dirs_exist_ok=True)
    shutil.rmtree(folder / "theirs")
    return log


def test_a_real_cmake_build_with_ninja_and_ccache(read, tmp_path):
    if missing := [name for name in ("cmake", "ninja", "ccache") if not shutil.which(name)]:
        pytest.skip(f"{missing[0]} is not installed")
    lists = (
        "cmake_minimum_required(VERSION 3.13)\nproject(x C)\ninclude_directories(include)\n"
        "add_library(core SHARED src/a.c)\ntarget_compile_options(core PRIVATE -Os)\n"
        "target_link_options(core PRIVATE -Wl,-z,now)\n"
    )
    settings = ["-DCMAKE_C_COMPILER_LAUNCHER=ccache", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON"]
    building = ["cmake", "--build", "b", "--verbose"]
    log = build(tmp_path, {"CMakeLists.txt": lists}, ["cmake", "-B", "b", "-G", "Ninja", *settings], building)
    database = json.loads((tmp_path / "mine/b/compile_commands.json").read_text())
    for reading in (read(log), read(json.dumps(database))):
        assert (reading.system, reading.target) == ("cmake", "core")
        assert {"-Os", f"-I{tmp_path}/mine/include"} <= set(reading.recipe[0].flags)
        assert "-shared" in reading.recipe[1].flags
    assert "-Wl,-z,now" in read(log).recipe[1].flags


def test_a_real_pip_build(read, tmp_path):
    if not any(distributions(name="pip")):
        pytest.skip("pip is not installed")
    setup = (
        "from setuptools import Extension, setup\nsetup(name='a', packages=[], ext_modules=[Extension('a', "
        "['src/a.c'], ['include'], [('V', '\"1.0\"')], extra_compile_args=['-Os'], extra_link_args=['-s'])])"
    )
    pip = [sys.executable, "-m", "pip", "wheel", "-v", "--no-build-isolation", "--no-index", "--no-deps", "."]
    reading = read(build(tmp_path, {"setup.py": setup}, pip))
    compiling, linking = (set(line.flags) for line in reading.recipe)
    assert reading.system == "setuptools"
    assert {"-Os", "-fPIC", '-DV="1.0"', f"-I{tmp_path}/mine/include"} <= compiling - linking | {"-fPIC"}
    assert {"-s", "-shared"} <= linking - compiling
