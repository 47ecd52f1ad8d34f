"""Studies of programs, commands and pytest files, with knobs and environments."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest
import yaml
from support import QUICK, ROOT, docs_block, snakemake, write_config

from convlab_base.errors import UserError
from convlab_lab import reads
from convlab_lab.experiments import load_config, registry
from convlab_lab.machine.host import describe
from convlab_lab.measure.harness import Harness
from convlab_lab.measure.outputs import error_of
from convlab_lab.measure.subject import CaseWrong
from convlab_lab.pipeline.measuring import with_builds
from convlab_lab.pipeline.plan import Plan, compilers_of
from convlab_lab.toolchain.builder import Builder
from convlab_lab.toolchain.own_system import siblings

GCC = {"compilers": {"gcc": "gcc"}}
DOCS = (ROOT / "docs/programs.md").read_text()


@pytest.fixture(autouse=True)
def lab(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def load(study, **budget):
    return load_config([write_config(Path.cwd(), QUICK, {"studies": {"s": study}, "budget": budget})])


def measure(study, **budget):
    """Each case by its group and name. `measure.reads` has what the job read."""
    config = load(study, **budget)
    experiments = registry(config)
    host = describe(compilers_of(config, experiments.values()))
    job = Plan(config, experiments, host, 2).job("study-s")
    groups, _ = with_builds(job.groups, Builder(host, 120)(job.builds))
    with Harness(config.timing, config.budget, 0, 2) as harness:
        timed = experiments["s"].time(experiments["s"].complete(groups, harness), harness)
    measure.reads = reads.recorded([*harness.seen(), *harness.also_seen], Path.cwd())
    return {(group.name, case.name): case for group in timed for case in group.listed()}


def statuses(cases):
    return {name: case.status for (_, name), case in cases.items()}


def git(*words):
    subprocess.run(["git", "-c", "user.name=a", "-c", "user.email=a@example.org", *words], check=True)


def commit(files):
    write(files)
    git("init", "-q")
    git("add", "-A")
    git("commit", "-qm", "change")


@pytest.mark.parametrize(
    ("found", "right", "matches"),
    [
        ("x 1.00004 y", "x 1.00000 y", True),
        ("0.13 -0.00", "0.12 0.00", True),
        (" 9.99999 -nan", "10.00000 nan", True),
        ("1.5e-07ms", "1.6e-07ms", True),
        ("1", "1.00001", True),
        ("0.14", "0.12", False),
        ("1", "1.9", False),
        ("1000001", "1000000", False),
        ("v1.2.3", "v1.2.4", False),
        ("0.000000001", "0.000000009", False),
        ("inf", "1.0", False),
        ("a\nb\n", "a\n", False),
        ("\x001.00001", "\x001.00000", False),
    ],
)
def test_numbers_match_within_the_tolerance_and_all_else_exactly(found, right, matches):
    outputs = ({"stdout": text.encode()} for text in (found, right))
    if matches:
        assert error_of(*outputs, None) <= 1e-4
    else:
        with pytest.raises(CaseWrong, match="stdout"):
            error_of(*outputs, None)


FIRST = """
import ctypes, numpy
def inputs(): return numpy.random.rand(3)
def make_call(library, x):
    library.first.restype, address = ctypes.c_double, ctypes.c_void_p(x.ctypes.data)
    return lambda: library.first(address)
"""


def test_a_c_function_that_remembers_its_answer_by_address_is_wrong():
    write({"f.c": """double first(const double* x) {
          static const double* seen; static double answer;
          if (!REMEMBERS || x != seen) seen = x, answer = 2 * x[0];
          return answer;
        }"""})  # fmt: skip
    write({"f.py": FIRST})
    sets = {"plain": "-DREMEMBERS=0", "cached": "-DREMEMBERS=1"}
    cases = measure(GCC | {"file": "f.py", "sources": "f.c", "sets": sets})
    assert statuses(cases) == {"gcc | plain": "ok", "gcc | cached": "wrong"}


def test_a_c_function_that_remembers_its_last_values_is_wrong_though_its_look_up_is_slow():
    write({"f.c": """#include <unistd.h>
        double first(const double* x) {
          static double seen;
          usleep(REMEMBERS && x[0] != seen ? 45000 : 600);
          return 2 * (seen = x[0]);
        }"""})  # fmt: skip
    write({"f.py": FIRST})
    sets = {"plain": "-DREMEMBERS=0", "cached": "-DREMEMBERS=1"}
    cases = measure(GCC | {"file": "f.py", "sources": "f.c", "sets": sets})
    assert statuses(cases) == {"gcc | plain": "ok", "gcc | cached": "wrong"}


def test_a_program_trains_on_each_of_its_groups_for_pgo():
    write({"in.txt": "7", "p.c": """#include <stdio.h>
        int main(int n, char** words) { scanf("%d", &n); printf("%s %d", words[1], n); }"""})  # fmt: skip
    program = {"sources": "p.c", "args": "{size}", "stdin": "in.txt"}
    sets = {"plain": "-O2", "trained": "pgo -O2 -Werror=missing-profile"}
    cases = measure(GCC | {"programs": {"p": program}, "axes": {"size": [1, 2]}, "sets": sets})
    assert [(case.status, case.layouts) for case in cases.values()] == [("ok", 4)] * 4


def test_a_program_is_checked_on_its_streams_and_files_and_crosses_only_its_own_axes():
    write({"counts.bin": "mine", "in.txt": "7", "quiet.c": "int main(void) { return 0; }"})
    write({"p.c": """#include <stdio.h>
        int main(int n, char** words) {
          int given; scanf("%d", &given);
          printf("%s %d took 0.25 s\\n", words[1], given + OUT); fprintf(stderr, "%d", ERR);
          fprintf(fopen("counts.bin", "w"), "%d", FILED);
        }"""})  # fmt: skip
    sets = {
        name: f"-DOUT={n & 1} -DERR={n & 2} -DFILED={n & 4}"
        for name, n in zip("abcd", (0, 1, 2, 4), strict=True)
    }
    program = {"sources": "p.c", "args": "{size}", "stdin": "in.txt", "outputs": "counts.bin"}
    programs = {"p": program, "quiet": {"sources": "quiet.c", "own_time": None}}
    cases = measure(
        GCC | {"programs": programs, "axes": {"size": [1, 2]}, "sets": sets, "own_time": r"took (\S+) s"}
    )
    assert {group for group, _ in cases} == {"p, size=1", "p, size=2", "quiet"}
    first = [cases["p, size=2", f"gcc | {name}"] for name in sets]
    assert first[0].seconds == pytest.approx(0.25)
    assert "'2 8 ' where gcc | a has '2 7 '" in first[1].reason
    assert [
        (case.status, place in case.reason)
        for case, place in zip(first[2:], ("stderr", "counts.bin"), strict=True)
    ] == [("wrong", True)] * 2
    assert (cases["quiet", "gcc | b"].status, cases["quiet", "gcc | b"].parameters["is_checked"]) == (
        "ok",
        False,
    )
    assert Path("counts.bin").read_text() == "mine"
    assert "in.txt" in measure.reads


def test_a_command_that_goes_wrong_is_a_row_and_leaves_no_process():
    write({"data/words.txt": "a\nb\n"})
    commands = {
        "wc": "wc -l < data/words.txt",
        "leaves": "setsid sleep 86399 & grep -c '' data/*.txt",
        "hangs": "sleep 86399",
        "crashes": "kill -SEGV $$",
        "fails": "echo sorry >&2; exit 3",
        "endless": "yes",
        "other": "echo 3",
    }
    cases = measure({"commands": commands}, call_seconds=3)
    assert statuses(cases) == dict.fromkeys(commands, "failed") | {
        "wc": "ok",
        "leaves": "ok",
        "other": "wrong",
    }
    for name, said in {
        "hangs": "timed out",
        "crashes": "SIGSEGV",
        "fails": "status 3 (sorry)",
        "endless": "1 GB|timed out",
    }.items():
        assert re.search(said.replace("(", r"\(").replace(")", r"\)"), cases["no axes", name].reason)
    assert not [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", "86399"]]
    assert {"data/words.txt", reads.portable(Path(shutil.which("wc")), Path.cwd())} <= measure.reads.keys()


def test_memory_and_cpu_time_are_the_programs_and_its_childrens():
    child = f"({sys.executable} -S -c 'b = b\"x\" * 100_000_000; sum(range(2_000_000))'); true"
    cases = measure({"commands": {"small": "sleep 0.05", "large": child}, "check": False})
    small, large = cases["no axes", "small"], cases["no axes", "large"]
    assert small.peak_bytes < 10e6 < 100e6 < large.peak_bytes < 130e6
    assert large.typical("cpu_seconds") > 5 * small.typical("cpu_seconds")


def test_a_build_system_gets_the_flags_or_is_said_to_ignore_them():
    source = '#include <stdio.h>\nint main(void) { printf("%d\\n", N); }'
    lines = {
        "honest": "$(CC) $(CFLAGS) -c p.c && $(CC) p.o -o p $(LDFLAGS)",
        "deaf": "$(CC) -DN=1 p.c -o p",
        "overriding": "$(CC) $(CFLAGS) -O3 p.c -o p",
        "another": "cc $(CFLAGS) p.c -o p",
    }
    for name, line in lines.items():
        write({f"{name}/Makefile": f"p: p.c\n\t{line}\n", f"{name}/p.c": source})
    subprocess.run(
        ["make", "CFLAGS=-DN=9"], cwd="honest", check=True
    )  # an old build must not be what is timed
    programs = {name: {"folder": name, "build": "make", "run": "./p"} for name in lines}
    cases = measure(GCC | {"programs": programs, "sets": {"one": "-O1 -DN=1", "two": "-O1 -DN=2"}})
    assert [cases["honest", f"gcc | {name}"].status for name in ("one", "two")] == ["ok", "wrong"]
    assert set(cases["honest", "gcc | one"].samples["layout"]) == {0, 1, 2, 3}
    for name, said in {
        "deaf": "ignores -O1",
        "overriding": "passes -O3 afterwards",
        "another": "nothing with gcc",
    }.items():
        assert (cases[name, "gcc | one"].status, said in cases[name, "gcc | one"].reason) == ("skipped", True)


@pytest.mark.slow
@pytest.mark.parametrize("tool", ["cmake", "meson"])
def test_cmake_and_meson_builds_run_their_own_shared_library_in_each_layout(tool):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
    write({
        "p/lib.c": "long place(void) { return (long)place % 64; }",
        "p/main.c": '#include <stdio.h>\nlong place();\nint main(void) { printf("%ld s", 1 + place()); }',
        "p/CMakeLists.txt": "cmake_minimum_required(VERSION 3.10)\nproject(p C)\n"
        "add_library(l SHARED lib.c)\nadd_executable(p main.c)\ntarget_link_libraries(p l)",
        "p/meson.build": "project('p', 'c')\n"
        "executable('p', 'main.c', link_with: shared_library('l', 'lib.c'))",
    })  # fmt: skip
    build = {"cmake": "cmake -B out && cmake --build out", "meson": "meson setup out && ninja -C out"}[tool]
    program = {"folder": "p", "build": build, "run": "out/p", "own_time": r"(\d+) s"}
    [case] = measure(GCC | {"programs": {"p": program}, "sets": {"O2": "-O2"}}).values()
    assert set(zip(case.samples["layout"], case.samples["seconds"], strict=True)) == {
        (n, 1 + 16 * n) for n in range(4)
    }


def test_a_compilers_sibling_follows_from_its_name():
    assert siblings("/opt/x/g++-14") == ("/opt/x/gcc-14", "/opt/x/g++-14")
    assert siblings("clang") == ("clang", "clang++")
    assert siblings("aarch64-linux-gnu-gcc")[1] == "aarch64-linux-gnu-g++"


def test_knobs_are_compared_in_one_group_in_flags_and_as_parameters():
    write({"k.c": "int f(void) { return TILE < 64; }"})
    write({"k.py": """def inputs(n): return n
variants = {"plain": lambda n: 1, "tiled": lambda n, tile: 1}
def make_call(library, n): return library.f"""})  # fmt: skip
    study = {
        "file": "k.py",
        "sources": "k.c",
        "axes": {"n": [1]},
        "knobs": {"tile": [16, 64]},
        "flags": "-DTILE={tile}",
    }
    cases = measure(GCC | study | {"sets": {"O2": "-O2"}})
    assert statuses(cases) == dict.fromkeys(
        ("plain", "tiled, tile=16", "tiled, tile=64", "gcc | O2, tile=16"), "ok"
    ) | {"gcc | O2, tile=64": "wrong"}
    assert cases["n=1", "gcc | O2, tile=16"].parameters["knobs"] == {"tile": 16}


def test_braces_are_placeholders_only_where_there_are_axes_or_knobs():
    commands = {"a": "x=1; echo ${x}{n} '{{n}}'", "b": "echo 1{n} | awk '{print $1, \"{{n}}\"}'"}
    assert set(statuses(measure({"commands": commands, "axes": {"n": [5]}})).values()) == {"ok"}
    assert load({"commands": {"a": "echo {n}"}})


@pytest.mark.parametrize(
    ("study", "said"),
    [
        (
            {"commands": {"a": "echo {tlie}"}, "knobs": {"tile": [1]}},
            '{tlie} is not an axis or a knob. Did you mean "tile"',
        ),
        ({"commands": {"a": "echo"}, "knobs": {"tile": [1]}}, "nothing uses tile"),
        (
            {"commands": {"a": "echo"}, "sets": {"a": "-O2"}},
            "`sets` is for a study with `file` or `programs`",
        ),
        ({"commands": {"a": "echo"}, "pytest": "mine.yaml"}, "exactly one of"),
        ({"commands": {"a": "echo"}, "own_time": "took .*"}, "own_time: needs one pair of parentheses"),
        ({"commands": {"a": "echo"}, "outputs": "../x"}, "inside the working directory"),
        (
            {"commands": {"a": "echo"}, "environments": {"e": {"python": "gone"}}},
            'e.python: "gone" does not exist',
        ),
        ({"programs": {"p": {"folder": ".", "build": "make"}}}, "programs.p: needs either"),
        ({"programs": {"p": {"source": "a.c"}}}, 'Did you mean "sources"'),
    ],
)
def test_a_bad_study_is_refused_before_anything_is_built(study, said):
    with pytest.raises(UserError, match=re.escape(said)):
        load(study)


@pytest.fixture(params=["this", "3.9"])
def bare_python(request, tmp_path):
    """An interpreter that has no package at all."""
    old = [*Path.home().glob(".pyenv/versions/3.9*/bin/python"), *filter(None, [shutil.which("python3.9")])]
    if request.param == "3.9" and not old:
        pytest.skip("Python 3.9 is not installed")
    base = sys.executable if request.param == "this" else old[0]
    subprocess.run([base, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    return "bare/bin/python"


def test_environments_compare_interpreters_and_variables_and_share_one_answer(bare_python):
    write({"e.py": """import functools, os, random, sys
def inputs(): return (tuple(random.random() for _ in range(50)),)
variants = {
    "sum": lambda x: sum(x) + int(os.environ.get("SHIFT", 0)),
    "backwards": lambda x: sum(reversed(x)) + ("bare" in sys.prefix),
}"""})  # fmt: skip
    places = {"today": {}, "bare": {"python": bare_python}, "shifted": {"variables": {"SHIFT": 1}}}
    cases = measure({"file": "e.py", "environments": places})
    assert {name for name, status in statuses(cases).items() if status == "ok"} == {
        "sum, today",
        "backwards, today",
        "sum, bare",
    }
    assert "not that of the environment today" in cases["no axes", "sum, shifted"].reason
    assert "numpy" not in cases["no axes", "sum, bare"].parameters["environment_facts"]
    assert cases["no axes", "sum, bare"].over(cases["no axes", "sum, today"]).value > 0
    commands = measure(
        {
            "commands": {"c": "python -c 'import sys; print(\"bare\" in sys.prefix)'"},
            "environments": {"bare": places["bare"]},
        }
    )
    assert statuses(commands) == {"c, bare": "ok"}


@pytest.mark.slow
def test_an_environment_at_a_revision_runs_that_code_alone():
    study = "import lib\ndef inputs(): return int(open('n.txt').read())\nvariants = {lib.NAME: lib.f}\n"
    commit({"s.py": study, "lib.py": "NAME = 'old'\ndef f(n): return n", ".gitignore": "n.txt", "n.txt": "1"})
    write({"lib.py": "NAME = 'new'\ndef f(n): return n"})
    places = {"then": {"revision": "HEAD"}, "now": {}}
    assert statuses(measure({"file": "s.py", "environments": places})) == {
        "old, then": "ok",
        "new, now": "ok",
    }
    assert statuses(measure({"commands": {"c": "cat lib.py"}, "environments": places})) == {
        "c, then": "ok",
        "c, now": "wrong",
    }
    measure({"file": "s.py", "environments": {"then": places["then"]}})
    assert {name for name in measure.reads if reads.is_users(name)} == {"n.txt"}


def test_a_pytest_file_runs_unchanged_and_its_assertions_are_the_check():
    write(
        {
            "tests/conftest.py": "import pytest\n@pytest.fixture\ndef numbers():\n"
            "    data = [3, 1, 2]\n    yield data\n    data.clear()"
        }
    )
    write({"pytest.ini": "[pytest]\naddopts = --benchmark-disable"})
    write({"tests/test_it.py": """import pytest
def consume(items):
    assert len(items) == 3
    items.clear()

@pytest.mark.benchmark(group="g")
@pytest.mark.parametrize("at", [0, 1])
def test_sort(benchmark, numbers, at):
    assert benchmark(lambda: sorted(numbers)[at]) == 1

class TestMore:
    def test_fresh(self, benchmark, numbers):
        benchmark.pedantic(consume, setup=lambda: ((list(numbers),), {}), rounds=5)

def test_skipped(benchmark): pytest.skip("not here")
def test_raises(benchmark): benchmark(lambda: 1 / 0)
def test_plain(): assert False
"""})  # fmt: skip
    found = {group: case.status for (group, _), case in measure({"pytest": "tests/test_it.py"}).items()}
    assert found == {
        "test_sort[0]": "ok",
        "test_sort[1]": "wrong",
        "TestMore::test_fresh": "ok",
        "test_skipped": "skipped",
        "test_raises": "failed",
    }
    assert {"tests/conftest.py", "tests/test_it.py"} <= measure.reads.keys()


@pytest.mark.slow
def test_the_docs_studies_run_as_written(lab):
    suite = shutil.copytree(
        ROOT / "examples/suite", lab / "examples/suite", ignore=shutil.ignore_patterns("results")
    )
    first, *others = re.findall(r"```yaml\n(.*?)```", DOCS, re.S)
    assert first == (suite / "suite.yaml").read_text()
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", re.search(r"```sh\n(.*?)```", DOCS, re.S)[1]], env=env, check=True)
    write({suite / name: code for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", DOCS, re.S)})
    config = write_config(suite, QUICK, *map(yaml.safe_load, others), {"run": "others"})
    snakemake(suite, *yaml.safe_load(config.read_text())["studies"], "--cores", "2", "--configfile", config)
    rows = pd.concat(pd.read_csv(suite / "results" / run / "summary.csv") for run in ("suite", "others"))
    assert set(rows.experiment) == {
        name for block in (first, *others) for name in yaml.safe_load(block).get("studies", ())
    }
    assert set(rows[~rows.reason.astype(str).str.contains("not installed")].status) == {"ok"}
    numbers = (suite / "results/suite/numbers.tex").read_text()
    assert "study/solvers/mean/gcc-native" in numbers
    assert "study/solvers/lu-size-300/gcc-native/time" in numbers


@pytest.mark.slow
def test_git_bisect_finds_the_slow_commit_as_the_docs_say():
    """The program prints its time, so no clock is read."""
    study = {"commands": {"nap": "sh nap.sh"}, "own_time": r"took (\S+) s"}
    write({"speed.yaml": yaml.safe_dump({"studies": {"nap": study}}), ".gitignore": "comparison"})
    for number, seconds in enumerate((0.01, 0.01, 0.1, 0.1)):
        commit({"nap.sh": f"echo done, took {seconds} s # {number}"})
        git("tag", "good" if not number else f"v{number}")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = docs_block("sh", "git bisect run")
    said = subprocess.check_output(["bash", "-ec", script], env=env, text=True)
    slow = subprocess.check_output(["git", "rev-parse", "v2"], text=True).strip()
    assert f"{slow} is the first bad commit" in said
