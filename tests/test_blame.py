"""`convlab blame`, on real builds. Most tests judge a build by what is in it, in place of a clock."""

import json
import os
import pickle
import platform
import re
import shutil
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from support import ROOT, write_config

from convlab_lab.cli import main
from convlab_lab.diagnose.program import difference
from convlab_lab.measure.leaves import flattened
from convlab_lab.measure.stopping import Stopping
from convlab_lab.measure.trial import Entry, Trial
from convlab_lab.toolchain.evidence import vector_bits

NAPS = ROOT / "tests/fixtures/naps.cpp"
LOGS = ROOT / "tests/fixtures/logs"
NOISE = "-Wall -fPIC -g -D UNUSED=1"


def needs(*programs):
    if missing := [program for program in programs if not shutil.which(program)]:
        pytest.skip(f"{missing[0]} is not installed")


@pytest.fixture
def blame(tmp_path, capsys):
    settings = write_config(tmp_path, {"timing": {"rounds": 5, "threaded_rounds": 5, "samples": 2}})

    def run(*arguments, status=0):
        assert main(["blame", *map(str, arguments), "--configfile", str(settings)]) == status
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in arguments else printed.out

    return run


def run_program(artifact):
    return subprocess.run([artifact], capture_output=True, check=True, env={"NAPS_ONLY_REPORTED": "1"})


def naps(artifact):
    return sum(map(int, run_program(artifact).stderr.split()))


def scalar_code(artifact):
    needs("objdump")
    return 1 if vector_bits(artifact) else 5


@pytest.fixture
def judge(monkeypatch):
    """Puts `cost(artifact)` in the place of the harness's timing."""

    def install(cost):
        class Judge:
            def __init__(self, timing, budget, *rest):
                self.budget, self.stopping = budget, Stopping.of(timing, budget)

            def prepare(self, groups):
                pass

            def measure(self, group, stopping):
                entries = [Entry(case, *(case.refusal or ())) for case in group.cases]
                trial, done = Trial(group, entries), 0
                for look in stopping.looks or [3]:
                    for order, entry in enumerate(entries):
                        for index in range(done, look) if entry.case.artifact else ():
                            if stopping.looks or not index:  # a probe's rounds are disturbed one by one
                                seconds = self.time(entry)
                            entry.samples.append({"round": index, "order": order, "seconds": seconds})
                    done = look
                    if not stopping.undecided([trial.timed()]):
                        break
                return [trial.timed()]

            def time(self, entry):
                artifact = Path(entry.case.artifact)
                printed = run_program(artifact).stdout if artifact.name == "program" else None
                entry.notes["output"] = artifact.with_name("output")
                entry.notes["output"].write_bytes(pickle.dumps(flattened(printed)))
                return cost(artifact)

        monkeypatch.setattr("convlab_lab.diagnose.hot_spot.locate", lambda *given: None)
        monkeypatch.setattr("convlab_lab.diagnose.blame.Harness", lambda *given: nullcontext(Judge(*given)))

    return install


@pytest.mark.parametrize(
    ("fast", "slow", "culprits", "fix"),
    [
        ("g++ -O2", "jit", ["-O2"], "load(..., extra_cflags=['-O2'])"),
        ("g++ -O2", f"g++ -O2 {NOISE} -O0", ["-O0"], "-O0 -O2"),
        ("g++ -O2", f"g++ -O2 -fno-inline {NOISE}", ["-fno-inline"], " -finline"),
        ("g++ -O2 -DPARALLEL -fopenmp", "g++ -O2 -DPARALLEL -g", ["-fopenmp"], " -fopenmp"),
        (
            "g++ -O2",
            "g++ -O2 -g -c naps.cpp -o naps.o\ng++ naps.o -Wl,--wrap=puts",
            ["-Wl,--wrap=puts"],
            "remove -Wl,--wrap=puts",
        ),
        ("g++ -O2", f"g++ -O2 -D FIRST {NOISE} -DSECOND", ["-D FIRST", "-DSECOND"], None),
        ("g++ -O2", f"g++ -O2 -DLEFT {NOISE} -DRIGHT", ["-DLEFT", "-DRIGHT"], " -ULEFT"),
        ("g++ -O2", "clang++ -O2 -g", ["clang++"], "CXX=g++"),
    ],
)
def test_planted_culprits(blame, judge, fast, slow, culprits, fix):
    needs("clang++" if "clang" in slow else "g++")
    judge(naps)
    found = blame(NAPS, "--fast", fast, "--slow", slow, "--json")
    assert found["culprits"] == culprits
    assert fix in found["fix"] if fix else found["fix"] is None
    assert found["output"].startswith("differs" if "FIRST" in slow else "same")


def disturbed(readings):
    """The build whose only fault is -finstrument-functions is 5% slower, but first gets these readings."""
    left = list(readings)

    def cost(artifact):
        seconds = naps(artifact)
        if seconds == 2 and b"__cyg_profile_func_enter" in artifact.read_bytes():
            return seconds * (left.pop(0) if left else 1.05)
        return seconds

    return cost


def test_one_disturbed_round_does_not_mislead_the_search(blame, judge):
    judge(disturbed([500]))
    found = blame(NAPS, "--fast", "g++ -O2", "--slow", "g++ -O2 -finstrument-functions -DSECOND", "--json")
    assert found["culprits"] == ["-DSECOND"]


@pytest.mark.parametrize("afresh", [1, 1.05])
def test_a_cause_that_does_not_show_again_is_dropped_and_the_true_one_kept(blame, judge, afresh):
    judge(disturbed([500, 500, afresh]))
    found = blame(NAPS, "--fast", "g++ -O2", "--slow", "g++ -O2 -finstrument-functions -DSECOND", "--json")
    assert found["culprits"] == ["-DSECOND"]
    assert found["fix"].endswith(" -O2 -finstrument-functions -DSECOND -USECOND")


def test_a_flag_on_the_link_line_does_not_optimise(blame, judge):
    judge(naps)
    printed = blame(NAPS, "--fast", "g++ -O3", "--slow", "g++ -c naps.cpp -o s.o\ng++ -O3 s.o -o s")
    assert "-O3 missing from the compile line of naps.cpp" in printed
    assert "Append -O3 to the compile line." in printed


def test_each_source_keeps_its_own_flags(blame, judge, tmp_path):
    judge(naps)
    other = tmp_path / "other.c"
    other.write_text("#ifndef OTHER\n#error\n#endif\nint new, class;\n")
    log = "make: Entering directory '/x'\ngcc -O0 -DOTHER -c other.c\ng++ {} -c naps.cpp\ng++ other.o naps.o"
    printed = blame(other, NAPS, "--fast", log.format("-O2"), "--slow", log.format("-O2 -DSECOND"))
    assert "Culprit:\n  -DSECOND on the compile line of naps.cpp\n" in printed
    assert "override CXXFLAGS += -USECOND" in printed


@pytest.mark.parametrize(
    ("condition", "fix", "compiles"),
    [
        ("defined(__NO_INLINE__)", "'-finline'", 4),
        ("defined(__FAST_MATH__) || defined(ALSO)", "-UALSO", None),
    ],
)
def test_code_with_torchs_headers_is_compiled_few_times(
    blame, judge, tmp_path, monkeypatch, condition, fix, compiles
):
    judge(lambda artifact: 9 if b"planted" in artifact.read_bytes() else 1)
    monkeypatch.setenv("CONVLAB_CACHE", str(tmp_path))
    source = tmp_path / "a.c"
    source.write_text(f'#if 0\n#include <torch/all.h>\n#elif {condition}\nchar text[] = "planted";\n#endif\n')
    slow = f"gcc -O2 {NOISE} -DALSO -pthread " + ("-fno-inline" if compiles else "-ffast-math")
    found = blame(source, "--fast", "gcc -O2", "--slow", slow, "--driver", source, "--json")
    assert fix in found["fix"]
    assert found["fix_speedup"] == pytest.approx(9)
    assert compiles in (None, len(list(tmp_path.glob("builds/*/a.d"))))


def test_equal_builds(blame, judge):
    judge(naps)
    assert "machine code is identical" in blame(NAPS, "--fast", "g++ -O2", "--slow", "c++ -O2 -Wall -g")
    found = blame(NAPS, "--fast", "g++ -O2", "--slow", "g++ -O2", "--json")
    assert (found["conclusion"], found["culprits"], found["fix"]) == ("no difference", [], None)


def test_the_slow_build_alone_is_held_against_the_usual_flags(blame, judge):
    judge(lambda artifact: scalar_code(artifact.with_name("library.so")))
    source = ROOT / "examples/blame/smooth.cpp"
    found = blame(source, "--slow", "g++ -O3 -fwrapv -fPIC", "--json")
    assert "-fno-wrapv" in found["tried"]
    assert not {"-O3", "-ffast-math"} & set(found["tried"])
    assert found["culprits"] == ["-fwrapv"]
    assert found["caveats"] == ["-fno-wrapv can change results if the code lets signed integers overflow"]
    assert [remark["place"] for remark in found["remarks"]].count("smooth.cpp:7") == 1
    judge(naps)
    assert "the usual flags gain nothing" in blame(NAPS, "--slow", "g++ -O2")


def test_the_usual_flags_are_advised_together_where_the_search_cannot_tell(blame, judge, monkeypatch):
    judge(naps)
    monkeypatch.setattr("convlab_lab.diagnose.bisection.find_causes", lambda suspects, *rest: [suspects[-1:]])
    printed = blame(NAPS, "--slow", "g++")
    assert "no flag explains it on its own" in printed
    assert re.search(r"101× .* faster\. .*\n +g\+\+ \S*naps.cpp -O3 -m\w+=native -fno-math-errno", printed)


@pytest.mark.parametrize("fast", [["--fast", "gcc -O2 -fno-math-errno"], []])
def test_a_build_that_prints_something_else_is_not_advised(blame, judge, tmp_path, fast):
    judge(naps)
    source = tmp_path / "sum.c"
    source.write_text(
        '#include <stdio.h>\nint main() {\n#ifdef __NO_MATH_ERRNO__\nfputs("1", stderr); puts("0.7");\n'
        '#else\nfputs("9", stderr); puts("0.3");\n#endif\n}\n'
    )
    printed = blame(source, *fast, "--slow", "gcc -O2")
    assert re.search("No fix is advised.* differs: '0.7' where the slow build prints '0.3'", printed)
    assert "verified" not in printed
    found = blame(source, *fast, "--slow", "gcc -O2", "--json")
    assert found["culprits"] == ["-fno-math-errno"]
    assert [found[key] for key in ("fix", "fixed_command", "fix_speedup", "fixed_steps")] == [None] * 4


@pytest.mark.parametrize(
    ("slow", "fixed", "is_same"),
    [
        ([0.5, 2.5], [0.5000001, 2.5], True),
        ([0.5, 0.25, 1e9], [0, 0, 1e9], False),
        ([1000000, 3], [1000001, 3], False),
        ([0.5, 2.5], [0.5, np.nan], False),
        ([0.5, 0.5], [0.5], False),
    ],
)
def test_only_rounding_may_change_in_what_a_fixed_call_returns(slow, fixed, is_same):
    outputs = (flattened(np.array(values, float)) for values in (slow, fixed))
    assert difference(*outputs, "slow").is_rounding == is_same


def pair(name, source):
    driver = ["--driver", LOGS / name / "driver.py"] * (name != "pip")
    logs = ["--fast-log", LOGS / name / "fast.log", "--slow-log", LOGS / name / "slow.log"]
    return [LOGS / name / source, *logs, *driver, "--json"]


def test_a_cmake_log(blame, judge):
    judge(scalar_code)
    found = blame(*pair("cmake", "assemble.cpp"))
    assert found["causes"] == [["-Os in place of -O3"]]
    assert found["fix"].endswith("target_compile_options(core PRIVATE -O3)")
    assert "in the slow log, left out libglue-static.a, which is not here." in found["notes"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the log has -march=nocona")
def test_a_meson_log_whose_compiler_is_absent(blame, judge):
    if shutil.which("x86_64-conda-linux-gnu-cc"):
        pytest.skip("the log's compiler is installed")
    judge(scalar_code)
    found = blame(*pair("meson", "distances.pyx.c"))
    assert found["causes"] == [["-O2 in place of -O3"]]
    assert found["fix"].endswith("target distances: c_args: [..., '-O3']")
    assert "x86_64-conda-linux-gnu-cc is not installed here, so the local gcc stands in" in found["notes"][0]


@pytest.mark.parametrize("counter", ["-fno-semantic-interposition", "-fvisibility=hidden"])
def test_a_pip_log_gets_a_fix_that_a_shared_library_can_have(blame, judge, counter):
    needs("objdump")

    def calls_and_exports(artifact):
        library = artifact.with_name("library.so")
        built = library if library.exists() else artifact
        listing = subprocess.run(["objdump", "-d", "-T", built], capture_output=True, text=True).stdout
        is_exported = counter == "-fvisibility=hidden" and re.search(r"DF \.text.* pixel$", listing, re.M)
        return 9 if re.search(r"\s(callq?|bl)\s.*<pixel", listing) else 4 if is_exported else 1

    judge(calls_and_exports)
    found = blame(*pair("pip", "layer.c"))
    assert (found["culprits"], found["fix_output"]) == (["-fPIC"], "same")
    assert found["fix"] == f"Extension(..., extra_compile_args=[..., '{counter}'])"
    compiling, linking = map(str.split, found["fixed_steps"])
    assert {"-fPIC", counter} <= set(compiling)
    assert "-shared" in linking


PROJECTS = {
    "cmake": (
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.13)\nproject(x CXX)\nadd_executable(core naps.cpp)\n"
        "target_compile_options(core PRIVATE -fno-inline)\n",
        "cmake -B build -DCMAKE_BUILD_TYPE=Release && cmake --build build --verbose",
    ),
    "meson": (
        "meson.build",
        "project('x', 'cpp')\nexecutable('core', 'naps.cpp', cpp_args: ['-fno-inline'])\n",
        "meson setup --buildtype release build && ninja -v -C build",
    ),
    "make": ("Makefile", "CXXFLAGS = -O2 -fno-inline\ncore: naps.o\n\t$(CXX) naps.o -o $@\n", "make -Bw"),
}


@pytest.mark.parametrize("system", PROJECTS)
def test_the_fix_works_in_the_real_build_system(blame, judge, tmp_path, system):
    needs(system, "ninja" if system == "meson" else "make")
    judge(naps)
    name, text, command = PROJECTS[system]
    shutil.copy(NAPS, tmp_path)

    def build(text):
        (tmp_path / name).write_text(text)
        shutil.rmtree(tmp_path / "build", ignore_errors=True)
        env = {"PATH": os.environ["PATH"], "CXX": "g++", "CCACHE_DIR": tmp_path / "ccache"}
        subprocess.run(f"({command}) > build.log 2>&1", shell=True, cwd=tmp_path, env=env, check=True)
        return naps(next(path for path in tmp_path.rglob("core") if path.is_file()))

    assert build(text) == 202
    found = blame(tmp_path / "naps.cpp", "--fast", "g++ -O2", "--slow-log", tmp_path / "build.log", "--json")
    assert (found["culprits"], found["build_system"], found["notes"]) == (["-fno-inline"], system, [])
    fix = found["fix"].partition(": ")[2]
    if system == "meson":
        assert build(text.replace("cpp_args: ['-fno-inline']", fix.replace("...", "'-fno-inline'"))) == 2
    else:
        assert build(f"{text}{fix}\n") == 2


def test_with_only_the_slow_build_flags_are_added_and_taken_out(blame, judge, tmp_path):
    needs("objdump")
    (tmp_path / "a.c").write_text("int inner(int);\nint main(int n, char** a) { return inner(n) - 8; }")
    (tmp_path / "b.c").write_text("int inner(int n) { return n + 7; }")
    calls = re.compile(rb"\s(callq?|bl)\s.*<inner")
    judge(lambda artifact: 11 if calls.search(subprocess.check_output(["objdump", "-d", artifact])) else 1)
    log = "gcc -O3 -c a.c\ngcc -O3 -c b.c\ngcc a.o b.o"
    found = blame(tmp_path / "a.c", tmp_path / "b.c", "--slow", log, "--json")
    assert (found["culprits"], found["fix_speedup"]) == (["-flto"], pytest.approx(11))
    judge(naps)
    found = blame(NAPS, "--slow", "g++ -O3 -fno-inline", "--json")
    assert found["culprits"] == found["removed"] == ["-fno-inline"]


def test_a_slower_compiler_gets_a_flag_of_its_own_as_its_own_command_line(
    blame, judge, tmp_path, monkeypatch
):
    needs("clang")
    judge(scalar_code)
    monkeypatch.chdir(tmp_path)
    Path("p.c").write_text(
        "void add(float* a, float* b, int n) { for (int i = 0; i < n; ++i) a[i] += b[i]; }\nint main() {}"
    )
    if scalar_code(subprocess.run(["gcc", "-O2", "p.c"], check=True) and Path("a.out")) == 1:
        pytest.skip("this GCC vectorises the loop at -O2")
    found = blame("p.c", "--fast", "clang -O2", "--slow", "gcc -O2", "--json")
    assert (found["culprits"], found["fix"]) == (["gcc"], "gcc p.c -O2 -O3")


def test_a_missing_library_gets_a_verified_fix(blame, judge, tmp_path, monkeypatch):
    judge(naps)
    monkeypatch.chdir(tmp_path)
    Path("p.c").write_text(
        "#include <stdio.h>\n__attribute__((weak)) int pool(void);\n"
        'int main() { fputs(pool ? "1" : "9", stderr); }'
    )
    command = ["gcc", "-shared", "-fPIC", "-x", "c", "-", "-o", "libpool.so"]
    subprocess.run(command, input=b"int pool(void) { return 0; }", check=True)
    log = "gcc -O2 -c p.c\ngcc p.o -Wl,--no-as-needed {} -o p"
    found = blame(
        "p.c", "--fast", log.format("-L. -lpool '-Wl,-rpath,$ORIGIN'"), "--slow", log.format(""), "--json"
    )
    assert "-lpool" in found["culprits"]
    assert found["fix_speedup"] == pytest.approx(9)
    assert re.search(r"-L\S+ .*-lpool", found["fix"])
    assert "$ORIGIN" in found["fix"]


WORKER = r"""#include <stdio.h>
#include <stdlib.h>
#include <time.h>
void never_run(int* a, int n) { for (int i = 0; i < n; ++i) a[i] *= 3; }
static int hot(const signed char* text, int length, int letter) {
  int count = 0;
  for (int i = 0; i < length; ++i) count += text[i] == (signed char)letter;
  return count;
}
int main(int n, char** words) {
  static signed char text[1 << 14];
  int length = fread(text, 1, sizeof text, stdin), total = 0;
  clock_t start = clock();
  for (int pass = n > 1 ? -atoi(words[1]) : 0; pass > 0; --pass) total += hot(text, length, pass);
  if (n > 1) printf("took %f\n", 1e-6 + (clock() - start) / (double)CLOCKS_PER_SEC);
  fprintf(stderr, "%d\n", total);
}"""


def test_a_program_gets_its_input_and_the_gap_is_placed_in_its_function(blame, tmp_path):
    needs("addr2line")
    (tmp_path / "p.c").write_text(WORKER)
    (tmp_path / "in.txt").write_text("some text " * 1600)
    builds = [tmp_path / "p.c", "--fast", "gcc -O3", "--slow", "gcc -O0"]
    given = ["--args", "-1000", "--stdin", tmp_path / "in.txt", "--own-time", r"took (\S+)"]
    found = blame(*builds, *given, "--json")
    assert (found["culprits"], found["output"], found["function"]) == (["-O0"], "same", "hot")
    assert [remark["place"] for remark in found["remarks"]] == ["p.c:7"]
    assert found["hot_loops"]["fast"] != found["hot_loops"]["slow"] != []


def test_a_run_that_does_nothing_is_too_short_and_both_streams_are_compared(blame, tmp_path, monkeypatch):
    # Both builds take as long as an empty process, and no disturbance may make it seem otherwise.
    monkeypatch.setattr("convlab_lab.diagnose.blame.NOTICEABLE", 50)
    monkeypatch.setattr("convlab_lab.diagnose.bisection.LEAST_GAP", 50)
    (tmp_path / "p.c").write_text('#include <stdio.h>\nint main() { fprintf(stderr, "%d", N); }')
    printed = blame(tmp_path / "p.c", "--fast", "gcc -DN=1", "--slow", "gcc -DN=2")
    assert "differs: '2' where the fast build prints '1' to stderr" in printed
    assert "too short to judge" in printed


def test_by_the_clock(blame):
    found = blame(NAPS, "--fast", "g++ -O2", "--slow", "g++ -O2 -DSECOND", "--json")
    assert found["culprits"] == ["-DSECOND"]
    assert found["output"] == "differs: '200' where the fast build prints '2' to stderr"
    assert found["slow_seconds"] / found["fast_seconds"] == pytest.approx(found["slowdown"])


@pytest.mark.slow
def test_the_example_extension_from_its_real_build_log(blame, tmp_path):
    folder = shutil.copytree(ROOT / "examples/blame/extension", tmp_path / "extension")
    # The log is all that is wanted, so a compiler that does nothing writes it.
    (tmp_path / "c++").write_text(
        f'#!/bin/sh\ncase " $* " in *" -o "*) ;; *) exec {shutil.which("c++")} "$@";; esac\n'
        'while [ "$1" != -o ]; do shift; done; touch "$2"\n'
    )
    (tmp_path / "c++").chmod(0o755)
    env = os.environ | {"CXX": "c++", "CC": "c++", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with (folder / "build.log").open("w") as log:
        command = [sys.executable, "setup.py", "-v", "build_ext"]
        subprocess.run(command, cwd=folder, stdout=log, stderr=log, env=env, check=True)
    given = ["--fast", "g++ -O3 -march=native", "--slow-log", folder / "build.log"]
    found = blame(folder / "conv.cpp", *given, "--driver", folder / "driver.py", "--json")
    assert found["culprits"] in (["-fwrapv"], ["-fno-strict-overflow"])
    assert re.match(r"CppExtension.*'(-fno-wrapv|-fstrict-overflow)'", found["fix"])


@pytest.mark.slow
def test_a_main_that_calls_aten(blame, tmp_path):
    source = tmp_path / "main.cpp"
    source.write_text(
        "#include <ATen/Parallel.h>\n#include <cstdio>\n"
        'int main() { std::printf("%d", at::get_num_threads() > 0); }\n'
    )
    found = blame(source, "--fast", "g++ -O1", "--slow", "g++ -O1 -Wall", "--json")
    assert (found["conclusion"], found["output"]) == ("no difference", "same")


@pytest.mark.parametrize(
    ("slow", "cause"),
    [
        ("g++ -O2 -DCRASHES", "the slow build: the program crashed: SIGABRT"),
        ("g++ -O2 -DHANGS", "timed out"),
        ("g++ -O2 -Dusleep=+", "did not compile"),
        ("g++ –O2", "en dash"),
        ("no-such-compiler -O2", "is not installed"),
        ("", "start with a compiler"),
    ],
)
def test_bad_input_gets_a_short_message(blame, slow, cause):
    limit = ["--timeout", 1] if "HANGS" in slow else []
    message = blame(NAPS, "--fast", "g++ -O2 -DCRASHES", "--slow", slow, *limit, status=2)
    assert cause in message
    assert len(message.splitlines()) == 1


def test_a_driver_that_raises(blame, tmp_path):
    (tmp_path / "driver.py").write_text("def make_call(library):\n    return lambda: 1 / 0\n")
    message = blame(NAPS, "--fast", "g++ -O2", "--slow", "g++", "--driver", tmp_path / "driver.py", status=2)
    assert "driver.py, line 2: ZeroDivisionError" in message
