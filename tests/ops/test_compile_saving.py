"""A saved model runs without its source, a compiler or a cache, or else saving says why it would not."""

import dataclasses
import os
import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from compiled_cases import Model, assert_agrees, conv, image, plain
from torch import nn

import convlab
from convlab.ops import builds, library
from convlab_base.errors import UserError


@dataclasses.dataclass
class Found:
    scores: torch.Tensor
    others: dict


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(conv(3, 16), nn.BatchNorm2d(16), nn.ReLU())
        self.deep, self.head = conv(16, 16), nn.Linear(32, 4)
        self.offset = torch.rand(4)

    def forward(self, image, mask, gain=1.0):
        near = self.stem(image)
        far = F.interpolate(self.deep(F.max_pool2d(near, 2)), near.shape[2:])
        scores = self.head(torch.cat([near, far], 1).flatten(2).mT) * gain + self.offset
        return Found(scores[mask.flatten(1)], {"size": image.shape[2:], "mask": mask, "version": 1})


def detector_inputs(batch, height, width):
    return torch.randn(batch, 3, height, width), torch.rand(batch, height, width) < 0.5


def saved(model, path, *calls):
    fast = convlab.compile(model)
    for arguments in calls:
        fast(*arguments)
    fast.save(path)
    return convlab.load(path)


@pytest.fixture(scope="module")
def detector(tmp_path_factory):
    torch.manual_seed(0)
    model, path = Detector().eval(), tmp_path_factory.mktemp("saved") / "detector.convlab"
    saved(model, path, detector_inputs(2, 8, 8))
    return model, path


def test_it_takes_other_sizes_and_names_and_gives_the_same_structure(detector):
    model, path = detector
    loaded = convlab.load(path)
    for size in [(1, 8, 8), (17, 5, 12), (2, 2, 3)]:
        x, mask = detector_inputs(*size)
        found = loaded(mask=mask, image=x)
        torch.testing.assert_close(found.scores, model(x, mask).scores, rtol=1e-4, atol=1e-4)
        assert found[0] is found["scores"] and found.others.pop("mask") is mask
        assert found.others == {"size": size[1:], "version": 1}


def test_it_refuses_calls_that_it_was_not_saved_for(detector):
    loaded, (x, mask) = convlab.load(detector[1]), detector_inputs(1, 8, 8)
    for arguments, reason in [
        ((x, mask, 2.0), "saved for the arguments image, mask, and got image, mask, gain"),
        ((x.double(), mask), "image must be a torch.float32 tensor of 4 dimensions"),
        ((x.byte(), mask), "but is a torch.uint8 tensor"),
        ((x.numpy(), mask), "is a ndarray"),
        ((x[:, :2], mask), r"needs image.shape\[1\] == 3"),
    ]:
        with pytest.raises(ValueError, match=reason):
            loaded(*arguments)
    with pytest.raises(ValueError, match="training mode"):
        loaded.train()(x, mask)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux runs a library from memory")
def test_it_runs_with_no_source_compiler_or_cache(detector, tmp_path):
    model, path = detector
    inputs = detector_inputs(2, 10, 14)
    torch.save((inputs, model(*inputs).scores), tmp_path / "case.pt")
    script = f"""
import sys, torch, convlab
inputs, expected = torch.load("case.pt")
model = convlab.load({str(path)!r})
scores = model(*inputs).scores
assert not {{"torch._dynamo", "sympy"}} & set(sys.modules)
assert torch.allclose(scores, expected, atol=1e-4) and set(model.choices) - {{"torch"}}
"""
    variables = os.environ | {"CONVLAB_CACHE": str(tmp_path / "case.pt" / "cache"), "CXX": "missing++"}
    subprocess.run([sys.executable, "-c", script], env=variables, cwd=tmp_path, check=True)


def test_on_a_cpu_without_its_instructions_it_uses_the_cache_or_says_why_it_cannot(detector, monkeypatch):
    monkeypatch.setattr(builds, "missing_instructions", lambda code: ["avx512f"])
    with monkeypatch.context() as patch:
        patch.setattr(library, "_loaded", {})
        patch.setenv("CXX", "missing++")
        with pytest.raises(UserError, match=r"detector.convlab: .* this CPU lacks \(avx512f\).*missing\+\+"):
            convlab.load(detector[1])
    monkeypatch.setattr(library, "_loaded", {})
    convlab.load(detector[1])
    assert library._loaded["main"].code == library.build_library().read_bytes()


def test_a_channels_last_model_takes_every_batch(tmp_path):
    model = plain().to(memory_format=torch.channels_last)
    loaded = saved(model, tmp_path / "model", (image(),))
    for batch in (1, 3, 20):
        assert_agrees(loaded, model, torch.randn(batch, 8, 5, 7))


def test_each_memory_format_that_a_call_has_had_is_saved(tmp_path):
    model = Model(lambda m, x: m.conv(x) if x.is_contiguous() else -m.conv(x), conv=conv())
    loaded = saved(model, tmp_path / "model", (image().contiguous(),), (image(),))
    for x in (image(9), image(9).contiguous(), image(7)[:1]):
        torch.testing.assert_close(loaded(x), model(x), rtol=1e-4, atol=1e-4)
        assert loaded(x).is_contiguous() == x.is_contiguous()


def test_one_flipped_bit_is_noticed(detector, tmp_path):
    content = bytearray(detector[1].read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / "flipped").write_bytes(content)
    with pytest.raises(convlab.UserError, match="flipped is damaged"):
        convlab.load(tmp_path / "flipped")


def test_a_failed_write_names_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model'"):
        saved(plain(), tmp_path / "absent/model", (image(),))


def test_each_branch_that_a_call_has_taken_is_saved(tmp_path):
    model = Model(lambda m, x, sign: sign * m.conv(x if x.shape[2] > 6 else -x), conv=conv())
    loaded = saved(model, tmp_path / "model", (image(5), 1), (image(9), 1))
    for size in (3, 12):
        assert_agrees(loaded, model, image(size), 1)
    with pytest.raises(ValueError, match="it was saved for 1=1"):
        loaded(image(), -1)


def by_data(m, x):
    return m.conv(x) if x.sum() > 0 else x


def counting(m, x):
    m.calls += 1
    return m.conv(x) if m.calls < 100 else x


def remembering(m, x):
    m.past = m.conv(x + m.past)
    return m.past


def accumulating(m, x):
    return m.past.add_(m.conv(x))


@pytest.mark.parametrize(
    ("forward", "reason"),
    [
        (by_data, r"test_compile_saving.py\", line \d+, in by_data"),
        (counting, "model.calls changes from call to call"),
        (remembering, "model.past changes from call to call"),
        (accumulating, "it writes to model.past"),
        (lambda m, x: {"y": (m.conv(x), slice(3))}, r"the result\['y'\]\[1\] is a slice"),
    ],
)
def test_a_model_that_cannot_be_saved_whole_is_refused_by_place(forward, reason, tmp_path):
    (path := tmp_path / "model").write_text("mine")
    with pytest.raises(UserError, match=reason):
        saved(Model(forward, conv=conv(), calls=0, past=image()), path, (image(),))
    assert path.read_text() == "mine" and list(tmp_path.iterdir()) == [path]


def test_a_model_that_was_never_called_and_files_that_are_no_model_are_refused(detector, tmp_path):
    with pytest.raises(UserError, match="Call the compiled model once"):
        convlab.compile(plain()).save(tmp_path / "model")
    (tmp_path / "cut").write_bytes(detector[1].read_bytes()[:5000])
    torch.save(plain().state_dict(), tmp_path / "weights")
    torch.save({"format": ("convlab model", 99)}, tmp_path / "newer")
    for name, reason in [("cut", "cut short"), ("weights", "is not a file that"), ("newer", "has format 99")]:
        with pytest.raises(UserError, match=f"{name} .*{reason}|{name} {reason}"):
            convlab.load(tmp_path / name)
