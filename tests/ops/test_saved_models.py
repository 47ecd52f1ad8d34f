"""Optimised models leave the process, and those that release 0.1 saved still load."""

import subprocess
import sys

import pytest
import torch
from support import ROOT
from torch import nn
from torch.testing import assert_close

import convlab

RELEASED = ROOT / "tests/fixtures/release-0.1"


def small_model():
    torch.manual_seed(0)
    layers = [
        nn.Conv2d(2, 8, 3, padding=1),
        nn.ConvTranspose2d(8, 4, 4, 2, 1),
        nn.Flatten(2),
        nn.Conv1d(4, 2, 5),
    ]
    return convlab.optimize(nn.Sequential(*layers).eval()), torch.randn(1, 2, 8, 8)


def assert_loads_in_a_new_process(imports, program, example):
    script = f"""if True:
        import {imports}
        example = torch.load({str(example)!r})
        model = torch.export.load({str(program)!r}).module()
        torch.testing.assert_close(model(example["input"]), example["output"])
    """
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_an_exported_model_loads_after_importing_convlab(tmp_path):
    model, input = small_model()
    program = torch.export.export(model, (input,))
    assert "convlab.convolution" in str(program.graph)
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save({"input": input, "output": model(input)}, tmp_path / "example.pt")
    assert_loads_in_a_new_process("torch, convlab", tmp_path / "model.pt2", tmp_path / "example.pt")


def test_a_released_export_loads_even_if_convlab_is_imported_first():
    assert_loads_in_a_new_process("convlab, torch", RELEASED / "exported.pt2", RELEASED / "example.pt")


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("learns", [False, True])
def test_a_released_pickle_loads(learns):
    model, example = (
        torch.load(RELEASED / "optimized.pt", weights_only=False),
        torch.load(RELEASED / "example.pt"),
    )
    assert type(model[0]) is type(small_model()[0][0])
    with torch.set_grad_enabled(learns):
        assert_close(model(example["input"]), example["output"])


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_export(dynamo, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("onnxscript" if dynamo else "onnx")
    model, input = small_model()
    torch.onnx.export(model, (input,), tmp_path / "model.onnx", input_names=["input"], dynamo=dynamo)
    (output,) = runtime.InferenceSession(tmp_path / "model.onnx").run(None, {"input": input.numpy()})
    assert_close(torch.from_numpy(output), model(input))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_tracers_accept_an_optimised_model():
    model, input = small_model()
    assert_close(torch.fx.symbolic_trace(model)(input), model(input))
    assert_close(torch.jit.trace(model, input * 0)(input), model(input))


def test_models_of_every_kind_of_layer_from_the_second_release_load():
    folder = RELEASED.with_name("format-2-models")
    assert_loads_in_a_new_process("convlab, torch", folder / "exported.pt2", folder / "example.pt")
    model, example = (
        torch.load(folder / "optimized.pt", weights_only=False),
        torch.load(folder / "example.pt"),
    )
    assert_close(model(example["input"]), example["output"])
