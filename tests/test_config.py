"""Configs as people type them."""

import os
import pickle

import numpy as np
import pytest
import torch
from support import ROOT

from convlab.config.loading import load_config
from convlab.errors import UserError
from convlab.experiments.flags.matrix import cells


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_text(text):
        (tmp_path / "mine.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(["mine.yaml"])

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
        ("- a list", "key: value"),
        ("a:\n\tb: 1", "Line 2 holds a tab"),
        ("run:\xa0mine\nseed: 1", "Line 1 holds a no-break space"),
        ("run: [a", "not valid YAML"),
        (b"run: gr\xf6\xdfe", "UTF-8"),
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
