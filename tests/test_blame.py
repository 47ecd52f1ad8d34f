"""`convlab blame`, on real builds."""

import json
import shutil
import subprocess
import sys

import pytest
from support import ROOT, write_config

from convlab.cli import main

NAPS = ROOT / "tests/fixtures/naps.cpp"
NOISE = "-Wall -fPIC -g -D UNUSED=1"


@pytest.fixture
def blame(tmp_path, capsys):
    settings = write_config(tmp_path, {"timing": {"rounds": 5, "threaded_rounds": 5, "samples": 2}})

    def run(source, fast, slow, *more, status=0):
        assert (
            main(
                [
                    "blame",
                    str(source),
                    "--fast",
                    fast,
                    "--slow",
                    slow,
                    "--configfile",
                    str(settings),
                    *map(str, more),
                ]
            )
            == status
        )
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out) if "--json" in more else printed.out

    return run


@pytest.mark.parametrize(
    ("fast", "slow", "culprits", "fix"),
    [
        ("g++ -O2", "jit", ["-O2"], "load(..., extra_cflags=['-O2'])"),
        ("g++ -O2", f"g++ -O2 {NOISE} -O0", ["-O0"], "'-O2'"),
        ("g++ -O2", f"g++ -O2 -fno-inline {NOISE}", ["-fno-inline"], "'-finline'"),
        (
            "g++ -O2 -DPARALLEL -fopenmp",
            "g++ -O2 -DPARALLEL -g",
            ["-fopenmp"],
            "extra_link_args=['-fopenmp']",
        ),
        (
            "g++ -O2",
            "g++ -O2 -g -c naps.cpp -o naps.o\ng++ naps.o -Wl,--wrap=puts",
            ["-Wl,--wrap=puts"],
            "remove -Wl,--wrap=puts",
        ),
        ("g++ -O2", f"g++ -O2 -D FIRST {NOISE} -DSECOND", ["-D FIRST", "-DSECOND"], "'-UFIRST', '-USECOND'"),
        ("g++ -O2", f"g++ -O2 -DLEFT {NOISE} -DRIGHT", ["-DLEFT", "-DRIGHT"], "'-ULEFT'"),
        ("g++ -O2", "clang++ -O2 -g", ["clang++"], "CXX=g++"),
    ],
)
def test_planted_culprits(blame, fast, slow, culprits, fix):
    if "clang" in slow and not shutil.which("clang++"):
        pytest.skip("clang++ is not installed")
    found = blame(NAPS, fast, slow, "--json")
    assert found["culprits"] == culprits
    assert fix in found["fix"]
    assert found["output"].startswith("differs" if "FIRST" in slow else "same")


def test_equal_builds(blame):
    assert "no difference" in blame(NAPS, "g++ -O2", "g++ -O2 -Wall")
    found = blame(NAPS, "g++ -O2", "g++ -O2", "--json")
    assert (found["culprits"], found["fix"]) == ([], None)


def test_the_example_program(blame):
    printed = blame(ROOT / "examples/blame/smooth.cpp", "g++ -O3", "g++ -O3 -Wall -fwrapv")
    assert "Culprit:\n  -fwrapv\n" in printed
    assert "smooth.cpp:7" in printed


def test_the_example_extension_from_its_real_build_log(blame, tmp_path):
    folder = shutil.copytree(ROOT / "examples/blame/extension", tmp_path / "extension")
    log = subprocess.run(
        [sys.executable, "setup.py", "-v", "build_ext"],
        cwd=folder,
        capture_output=True,
        text=True,
        check=True,
    ).stdout
    # With one difference the test compiles twice, where a whole search would a dozen times.
    fast, slow = (
        log.replace("-march=native", f"-march=native -g0 {flag}") for flag in ("-fno-wrapv", "-fwrapv")
    )
    found = blame(folder / "conv.cpp", fast, slow, "--driver", folder / "driver.py", "--json")
    assert found["culprits"] == ["-fwrapv"]
    assert "'-fno-wrapv'" in found["fix"]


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
    message = blame(NAPS, "g++ -O2", slow, "--timeout", 1, status=2)
    assert cause in message
    assert len(message.splitlines()) == 1


def test_a_driver_that_raises(blame, tmp_path):
    (tmp_path / "driver.py").write_text("def make_call(library):\n    return lambda: 1 / 0\n")
    message = blame(NAPS, "g++ -O2", "g++", "--driver", tmp_path / "driver.py", status=2)
    assert "driver.py, line 2: ZeroDivisionError" in message
