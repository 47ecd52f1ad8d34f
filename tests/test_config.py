"""Configs as people type them."""

import os
import pickle

import numpy as np
import pytest
import torch
from support import ROOT, plan_for

from convlab_base.errors import UserError
from convlab_lab.cli import main
from convlab_lab.experiments import load_config
from convlab_lab.experiments.flags.matrix import cells


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_text(text):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        load_text.warnings = []
        return load_config(["mine.yaml"], warn=load_text.warnings.append)

    return load_text


def refusal(load, text):
    with pytest.raises(UserError) as caught:
        load(text)
    return str(caught.value)


@pytest.mark.parametrize(("name", "run"), [("config", "default"), ("smoke", "smoke"), ("paper", "paper")])
def test_each_shipped_config_names_its_run(name, run):
    assert load_config([ROOT / f"config/{name}.yaml"]).run == run


@pytest.mark.parametrize(
    "flags",
    [
        "-O3 -DA='b c'",
        "[-O3, -DA='b c']",
        "[\"-O3 -DA='b c'\"]",
        ">\n      -O3\n      -DA='b c'",
        "|\n      -O3 \\\n      -DA='b c'",
    ],
)
def test_flags_as_one_string_or_a_list(load, flags):
    assert load(f"flags:\n  sets:\n    mine: {flags}\n").flags.sets["mine"] == ("-O3", "-DA=b c")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_byte_order_mark_and_crlf(load, encoding):
    assert load("run: größe\r\nseed: 4\r\n".encode(encoding)) == load("run: größe\nseed: 4\n")


@pytest.mark.parametrize("number", ["1.2e6", "12e5", "1_200_000", "1200000.0", "'1200000'"])
def test_numbers_however_written(load, number):
    assert load(f"gather: {{rows: {number}}}").gather.rows == 1_200_000


@pytest.mark.parametrize("name", ["007", "1.10", "no", "on", "1e3", "2026-01-02", "快速"])
def test_a_name_stays_as_typed(load, name):
    config = load(
        f"run: {name}\nflags:\n  sets: {{{name}: -O2}}\n  include: [{{set: {name}, source: avx-int-plain}}]"
    )
    assert config.run == name
    assert {cell.source for cell in cells(config.flags, []) if cell.set == name} == {
        "rows-int-plain",
        "avx-int-plain",
    }


def test_every_problem_is_named_at_once_with_its_file_and_key(load):
    message = refusal(
        load,
        """seed: 1
seed: 2
timing: {round: 3}
flags:
  sets: {fast: –O3, quoted: -DA=“b”}
  sources: [rows-int-plan]
algorithms:
  workloads:
    big: {input: [1, 1, 4, 4], weight: [1, 1, 5, 5]}
    typo: {input: [1, 1, 4, 4], weight: [1, 1, 3, 3], strid: 2}
threads: {counts: [1, most]}
""",
    )
    for expected in (
        "mine.yaml: seed: is given twice (again on line 2)",
        'mine.yaml: timing.round: unknown key. Did you mean "rounds"?',
        'mine.yaml: flags.sets.fast: "–O3" starts with an en dash, not "-". Retype it as "-O3".',
        "mine.yaml: flags.sets.quoted: ",
        'mine.yaml: flags.sources: there is no source "rows-int-plan". Did you mean "rows-int-plain"?',
        "mine.yaml: algorithms.workloads.big: the kernel [5, 5] is larger than its input [4, 4]",
        'mine.yaml: algorithms.workloads.typo.strid: unknown key. Did you mean "stride"?',
        "mine.yaml: threads.counts.1: ",
    ):
        assert expected in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("flags: {sources: [], include: []}", "the matrix is empty"),
        ("run: ../elsewhere", "no slash"),
        ("timing: {rounds: 1.5}", "timing.rounds"),
        ("budget: {memory_gb: .nan}", "budget.memory_gb"),
        ("kernels: {mine: {sources: gone.cpp}}", '"gone.cpp" does not exist'),
        ("gather: {rows: 50.000}", 'gather.rows: "50.000" has a point that may be a thousands separator'),
        ("gather: {rows: 50,000, ids: 5}", 'gather.rows: "50,000" has a comma'),
        ("gather:\n  rows: 1 200 000", '"1 200 000" has a space'),
        ("gather: {widths: [16, 1,024]}", 'gather.widths: "1,024" has a comma'),
        ("gather: {widths: [16, 1,200]}", "write 1200 or 1_200"),
        (
            "flags: {sets: {O1: None}}",
            'flags.sets.O1: "None" would be taken as text. To switch this entry off, write null',
        ),
        ("flags: {sets: {O1: false}}", "write null"),
        ("flags: {compilers: {clang: off}}", "write null"),
        ("- a list", "key: value"),
        ("a:\n\tb: 1", "Line 2 holds a tab"),
        ("run:\xa0mine\nseed: 1", "Line 1 holds a no-break space"),
        ("run: [a", "not valid YAML"),
        (b"run: gr\xf6\xdfe", "is not UTF-8"),
        pytest.param("# " + "x" * 300_000, "larger than the limit", id="size"),
        pytest.param("a: " + "[" * 30 + "]" * 30, "deeper than the limit", id="depth"),
        pytest.param("a: " + "[" * 50_000, "nest", id="depth-past-libyamls-own-limit"),
        ("a: &a [*a]", "aliases expand"),
        pytest.param(
            "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1}, ' * 9}x]\n" for n in range(1, 12)),
            "aliases expand",
            id="aliases",
        ),
        pytest.param(
            "flags:\n  sets:\n" + "".join(f"    s{n}: -O2\n" for n in range(3000)),
            "the limit is 5,000",
            id="matrix",
        ),
    ],
)
def test_bad_input_names_the_file_and_the_cause(load, text, cause):
    message = refusal(load, text)
    assert message.startswith("mine.yaml: ")
    assert cause in message


def test_the_matrix_with_include_exclude_and_null(load):
    config = load(
        "flags:\n  compilers: {clang: null}\n  sources: [rows-i64-plain, avx-int-plain]\n"
        "  exclude: [{source: avx-int-plain}]\n  include: [{set: O2, source: avx-int-plain}]"
    )
    found = cells(config.flags, [])
    assert {cell.compiler for cell in found} == {"gcc"}
    assert [cell.set for cell in found if cell.source == "avx-int-plain"] == ["O2"]
    assert len(found) == len(config.flags.sets) + 1


def test_an_entry_deleted_from_a_labs_own_config_stays_deleted(load, tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text(
        (ROOT / "config/config.yaml").read_text().replace("    O1: -O1\n", "")
    )
    assert "O1" not in load_config().flags.sets


class Planted:
    def __reduce__(self):
        return os.mkdir, ("planted",)


def test_saved_tensors_give_their_shape_and_pickled_code_never_runs(load, tmp_path):
    torch.save(torch.nn.Parameter(torch.ones(2, 3, 3, 3, dtype=torch.bfloat16)), "my weight.pt")
    np.save("input.npy", np.ones((1, 3, 8, 9)))
    text = "algorithms: {workloads: {mine: {input: input.npy, weight: my weight.pt}}}"
    assert load(text).algorithms.workloads["mine"].output_shape == (1, 2, 6, 7)
    torch.save(Planted(), "my weight.pt")
    assert "pickled code" in refusal(load, text)
    (tmp_path / "input.npy").write_bytes(pickle.dumps(Planted()))
    assert "input.npy" in refusal(load, text)
    assert not (tmp_path / "planted").exists()


def test_only_a_written_null_switches_off(load):
    assert load("overhead:\n  # sides: [1]\nflags:\n  sets:\n    O1:\nkernels:\n") == load_config()
    assert [warning.partition(": has nothing")[0] for warning in load.warnings] == [
        "mine.yaml: overhead",
        "mine.yaml: flags.sets.O1",
    ]
    assert load("overhead: null").overhead is None
    assert load.warnings == []


@pytest.mark.parametrize(
    "workload",
    [
        "\n    input: (1, 1, 48, 48)\n    weight: (1,1,3,3)\n    stride: (1, 1)",
        "{input: (1, 1, 48, 48), weight: (1, 1, 3, 3), stride: (1, 1)}",
        "{input: [1,1,48,48], weight: [1,1,3,3], stride: [1,1]}",
    ],
)
def test_a_shape_as_python_prints_it(load, workload):
    assert load(f"algorithms:\n  unfold: {workload}").algorithms.unfold.output_shape == (1, 1, 46, 46)


def test_numbers_in_a_list_without_spaces(load):
    assert load("gather: {widths: [16,100,256]}").gather.widths == (16, 100, 256)


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_run_refuses_in_one_line_a_file_that_snakemake_cannot_decode(tmp_path, capsys, encoding):
    (tmp_path / "mine.yaml").write_text("run: größe\n", encoding=encoding)
    assert main(["run", "--configfile", str(tmp_path / "mine.yaml")]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert "mine.yaml: is not UTF-8" in line


def test_without_a_baseline_the_first_build_is_it(load):
    [group] = plan_for(load("flags: {baseline: null}")).job("flags").groups
    assert group.baseline == group.cases[0].id


def test_include_says_which_claims_it_costs_and_also_costs_none(load):
    entry = "[{compiler: gcc, set: O2, source: avx-int-plain}]"
    load(f"flags: {{include: {entry}}}")
    [warning] = load.warnings
    assert warning.startswith("mine.yaml: flags.include: ")
    assert "flags-gap, flags-extra-ignored, flags-pragma, flags-more-flags" in warning
    added = cells(load(f"flags: {{also: {entry}}}").flags, [])
    assert load.warnings == []
    assert [cell.label for cell in added if cell not in cells(load_config().flags, [])] == [
        "gcc | O2 | avx-int-plain"
    ]


AXES = """
flags:
  compilers: {clang: null}
  axes:
    level: [-O1, -O3]
    target: {generic: "", native: -march=native, gone: null}
    guide: {plain: "", trained: pgo}
"""


def test_axes_multiply_out(load):
    [group] = plan_for(load(AXES)).job("flags").groups
    cases = {case.parameters["set"]: case for case in group.cases if "axes" in case.parameters}
    assert len(cases) == 8
    assert cases["-O3 native trained"].build.flags == ("pgo", "-O3", "-march=native")
    assert cases["-O1 generic plain"].parameters["axes"] == {
        "level": "-O1",
        "target": "generic",
        "guide": "plain",
    }
    many = "".join(f"    a{n}: [-O1, -O2]\n" for n in range(60))
    assert "the limit is 5,000" in refusal(load, AXES + many)
    assert "is given twice" in refusal(load, "flags: {axes: {level: [-O1, -O1]}}")


def test_more_workloads_cost_no_build(load):
    before = plan_for(load(AXES)).job("flags")
    after = plan_for(load(AXES + "  workloads: {large: {input: [1, 2, 30, 30], weight: [2, 2, 3, 3]}}")).job(
        "flags"
    )
    assert after.builds == before.builds
    assert [group.label for group in after.groups] == ["matrix", "workload large"]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (
            "flags: {sets: {fast: -O3, -ffast-math}}",
            'flags.sets.fast: the comma ends the value, so "-ffast-math"',
        ),
        ("flags: {sets: {u: -O2 -fsanitize=address,undefined, v: -O1}}", "flags.sets.u: the comma ends"),
        ("flags: {sets: {u: [-O2, -fsanitize=address,undefined]}}", "flags.sets.u: the comma in"),
        ("flags: {axes: {link: [-O2, -Wl,-O1]}}", 'flags.axes.link: the comma in "-Wl,-O1"'),
        ("timing: {rounds:3}", 'timing.rounds: "rounds:3" needs a space after the colon'),
        ("timing: {samples: 2, rounds:3}", "timing.rounds: "),
        ("algorithms: {unfold: {stride: 2,1}}", "algorithms.unfold.stride: the comma ends the value"),
        ("budget: {memory_gb: 1,5}", "Write 1.5 for a number"),
        ("flags: {compilers: {gcc, clang}}", "flags.compilers.gcc: has no colon"),
        ("studies: {s: {file: mine.yaml, axes: {x: [0,5, 1,5]}}}", "decimal comma"),
        (
            "studies: {s: {file: mine.yaml, axes: {big: [yes, no]}}}",
            "studies.s.axes.big.0: yes could be either text or a boolean",
        ),
        ("studies: {s: {file: mine.yaml, axes: {x: [((1, 2), 3)]}}}", "is not a tuple"),
    ],
)
def test_a_comma_or_colon_never_drops_a_value_in_silence(load, text, said):
    assert said in refusal(load, text)


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("""["1.10", '7', "yes", "true", "(1, 2)", 1.10]""", ("1.10", "7", "yes", "true", "(1, 2)", 1.1)),
        ("[(2,3), (4, 5), (6,)]", ((2, 3), (4, 5), (6,))),
        ("[(-1, 0.5), (same, true)]", ((-1, 0.5), ("same", True))),
    ],
)
def test_an_axis_keeps_quoted_text_and_tuples(load, typed, meant):
    config = load(f"studies: {{s: {{file: {ROOT}/examples/studies/scatter.py, axes: {{x: {typed}}}}}}}")
    assert repr(config.studies.root["s"].axes["x"]) == repr(meant)


def test_a_key_with_a_colon_and_no_value_is_no_cut_value(load):
    assert load("flags: {sets: {O1: , q: '-Wl,-O1', m: [-DF(a,b)=a]}}").flags.sets["m"] == ("-DF(a,b)=a",)


@pytest.mark.parametrize("columns", ["40", "80", "200"])
@pytest.mark.parametrize("command", ["init", "run", "report", "compare", "blame", "why"])
def test_each_command_has_a_page_of_help(command, columns, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert 3 < len(capsys.readouterr().out.splitlines()) < 100
