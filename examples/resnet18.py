"""Runs a pretrained ResNet-18 with and without `convlab.optimize`, and compares the answers and the times.

    python examples/resnet18.py
    convlab why examples.resnet18:model_and_inputs

Needs `huggingface_hub` and `safetensors`. The first run downloads 47 MB of weights.
"""

import copy
import statistics
import sys
import time

import torch
import torch.nn.functional as F
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from torch import Tensor, nn

import convlab

WEIGHTS = "timm/resnet18.a1_in1k"
ROUNDS = 30


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int = 1) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride != 1:
            self.downsample.extend(
                [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
            )

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class ResNet18(nn.Module):
    """The layers are named as in the published weights."""

    def __init__(self) -> None:
        super().__init__()
        self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
        self.bn1 = nn.BatchNorm2d(64)
        self.layer1 = nn.Sequential(Block(64, 64), Block(64, 64))
        self.layer2 = nn.Sequential(Block(64, 128, stride=2), Block(128, 128))
        self.layer3 = nn.Sequential(Block(128, 256, stride=2), Block(256, 256))
        self.layer4 = nn.Sequential(Block(256, 512, stride=2), Block(512, 512))
        self.fc = nn.Linear(512, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = F.max_pool2d(self.bn1(self.conv1(x)).relu_(), 3, stride=2, padding=1)
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def synthetic_images(count: int) -> Tensor:
    """Seeded noise summed over scales, which like a photograph has both broad shapes and fine detail."""
    generator = torch.Generator().manual_seed(0)
    scales = [torch.randn(count, 3, side, side, generator=generator) for side in (4, 14, 56, 224)]
    return torch.stack([F.interpolate(noise, size=224, mode="bilinear") for noise in scales]).sum(0) / 2


def model_and_inputs() -> tuple[nn.Module, tuple[Tensor]]:
    model = ResNet18()
    model.load_state_dict(load_file(hf_hub_download(WEIGHTS, "model.safetensors")))
    return model.eval(), (synthetic_images(1),)


def seconds(model: nn.Module, images: Tensor) -> float:
    start = time.perf_counter()
    model(images)
    return time.perf_counter() - start


def compare_answers(plain: nn.Module, optimized: nn.Module) -> None:
    images = synthetic_images(8).contiguous(memory_format=torch.channels_last)
    expected, actual = (
        torch.cat([model(image) for image in images.split(1)]) for model in (plain, optimized)
    )
    if not torch.equal(actual.topk(5).indices, expected.topk(5).indices):
        sys.exit("optimize changed the top-5 classes")
    print(f"same top-5 classes on {len(images)} images; the first has {actual[0].topk(5).indices.tolist()}")
    print(f"largest change of a logit: {(actual - expected).abs().max():.1e}")


def compare_times(plain: nn.Module, optimized: nn.Module, images: Tensor) -> None:
    # Alternating the two exposes both to the same drift in the machine's speed. The first round warms up.
    rounds = [(seconds(plain, images), seconds(optimized, images)) for _ in range(1 + ROUNDS)][1:]
    before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
    low, middle, high = statistics.quantiles(theirs / ours for theirs, ours in rounds)
    print(
        f"threads {torch.get_num_threads()}, batch {len(images)}: channels-last torch {before * 1e3:.1f} ms, "
        f"optimized {after * 1e3:.1f} ms, speed-up {middle:.2f}× (quartiles {low:.2f} to {high:.2f})"
    )


def main() -> None:
    plain, (images,) = model_and_inputs()
    plain.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimized = convlab.optimize(copy.deepcopy(plain))
    with torch.inference_mode():
        compare_answers(plain, optimized)
        for threads in sorted({1, torch.get_num_threads()}):
            torch.set_num_threads(threads)
            compare_times(plain, optimized, images.contiguous(memory_format=torch.channels_last))


if __name__ == "__main__":
    main()
