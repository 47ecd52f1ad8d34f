"""Whole models as people write them, with random weights. The ResNets' layers are named as published."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.parametrizations import weight_norm


def _normed(inputs: int, outputs: int, kernel: int, stride: int = 1, groups: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
    return [convolution, nn.BatchNorm2d(outputs)]


def _shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Identity() if inputs == outputs else nn.Sequential(*_normed(inputs, outputs, 1, stride))


class BasicBlock(nn.Module):
    expansion = 1

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(inputs, width, 3, stride)
        self.conv2, self.bn2 = _normed(width, width, 3)
        self.downsample = _shortcut(inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_()))
        return y.add_(self.downsample(x)).relu_()


class Bottleneck(nn.Module):
    expansion = 4

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(inputs, width, 1)
        self.conv2, self.bn2 = _normed(width, width, 3, stride)
        self.conv3, self.bn3 = _normed(width, 4 * width, 1)
        self.downsample = _shortcut(inputs, 4 * width, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu_())).relu_()
        return self.bn3(self.conv3(y)).add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    def __init__(self, block: type[BasicBlock | Bottleneck], depths: tuple[int, ...]) -> None:
        super().__init__()
        self.conv1, self.bn1 = _normed(3, 64, 7, stride=2)
        self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
        channels, stages = 64, []
        for stage, depth in enumerate(depths):
            width = 64 << stage
            first = block(channels, width, 2 if stage else 1)
            channels = width * block.expansion
            stages.append(nn.Sequential(first, *(block(channels, width, 1) for _ in range(depth - 1))))
        self.layer1, self.layer2, self.layer3, self.layer4 = stages
        self.fc = nn.Linear(channels, 1000)

    def forward(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.bn1(self.conv1(x)).relu_())
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3)))


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide = inputs * expansion
        expand = [*_normed(inputs, wide, 1), nn.ReLU6(inplace=True)] if expansion > 1 else []
        depthwise = [*_normed(wide, wide, 3, stride, groups=wide), nn.ReLU6(inplace=True)]
        self.conv = nn.Sequential(*expand, *depthwise, *_normed(wide, outputs, 1))
        self.adds = stride == 1 and inputs == outputs

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.adds else self.conv(x)


class MobileNetV2(nn.Module):
    # The expansion, width, depth and first stride of each stage.
    STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2),
              (6, 320, 1, 1))  # fmt: skip

    def __init__(self) -> None:
        super().__init__()
        layers, channels = [*_normed(3, 32, 3, stride=2), nn.ReLU6(inplace=True)], 32
        for expansion, width, depth, stride in self.STAGES:
            for index in range(depth):
                layers.append(InvertedResidual(channels, width, 1 if index else stride, expansion))
                channels = width
        self.features = nn.Sequential(*layers, *_normed(channels, 1280, 1), nn.ReLU6(inplace=True))
        self.classifier = nn.Linear(1280, 1000)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


class ChannelNorm(nn.LayerNorm):
    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ConvNeXtBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.depthwise = nn.Conv2d(width, width, 7, padding=3, groups=width)
        self.norm = nn.LayerNorm(width, eps=1e-6)
        self.expand, self.reduce = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        # Training starts this at 1e-6, which would hide a wrong block from the check.
        self.scale = nn.Parameter(torch.rand(width))

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm(self.depthwise(x).permute(0, 2, 3, 1))
        return x + (self.scale * self.reduce(F.gelu(self.expand(y)))).permute(0, 3, 1, 2)


class ConvNeXtTiny(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = [nn.Conv2d(3, 96, 4, stride=4), ChannelNorm(96, eps=1e-6)]
        for width, depth in ((96, 3), (192, 3), (384, 9), (768, 3)):
            if width > 96:
                layers += [ChannelNorm(width // 2, eps=1e-6), nn.Conv2d(width // 2, width, 2, stride=2)]
            layers += [ConvNeXtBlock(width) for _ in range(depth)]
        self.features = nn.Sequential(*layers)
        self.classifier = nn.Sequential(nn.LayerNorm(768, eps=1e-6), nn.Linear(768, 1000))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x).mean((2, 3)))


class UNet(nn.Module):
    def __init__(self, dimensions: int, channels: int, widths: tuple[int, ...]) -> None:
        super().__init__()
        kinds = ("Conv", "ConvTranspose", "BatchNorm", "MaxPool")
        conv, transposed, norm, pool = (getattr(nn, f"{kind}{dimensions}d") for kind in kinds)

        def twice(inputs: int, width: int) -> nn.Module:
            first = conv(inputs, width, 3, padding=1, bias=False), norm(width), nn.ReLU(inplace=True)
            second = conv(width, width, 3, padding=1, bias=False), norm(width), nn.ReLU(inplace=True)
            return nn.Sequential(*first, *second)

        steps_up = list(pairwise(reversed(widths)))
        self.down = nn.ModuleList(twice(*pair) for pair in pairwise((channels, *widths)))
        self.pool = pool(2)
        self.up = nn.ModuleList(transposed(wide, narrow, 2, stride=2) for wide, narrow in steps_up)
        self.merge = nn.ModuleList(twice(2 * narrow, narrow) for _, narrow in steps_up)
        self.head = conv(widths[0], 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        skips: list[Tensor] = []
        for down in self.down:
            skips.append(down(self.pool(skips[-1]) if skips else x))
        x = skips.pop()
        for up, merge in zip(self.up, self.merge, strict=True):
            x = merge(torch.cat([skips.pop(), up(x)], dim=1))
        return self.head(x)


def _weight_normed(inputs: int, outputs: int, taps: int, dilation: int = 1) -> nn.Module:
    return weight_norm(nn.Conv1d(inputs, outputs, taps, dilation=dilation, padding=dilation * (taps // 2)))


class VocoderBlock(nn.Module):
    def __init__(self, width: int, taps: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_weight_normed(width, width, taps, dilation) for dilation in (1, 3))

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + layer(F.leaky_relu(x, 0.1))
        return x


class VocoderStage(nn.Module):
    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.up = weight_norm(nn.ConvTranspose1d(width, width // 2, 2 * stride, stride, stride // 2))
        self.blocks = nn.ModuleList(VocoderBlock(width // 2, taps) for taps in (3, 7, 11))

    def forward(self, x: Tensor) -> Tensor:
        x = self.up(F.leaky_relu(x, 0.1))
        first, second, third = (block(x) for block in self.blocks)
        return (first + second + third) / 3


class Vocoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first = _weight_normed(80, 192, 7)
        self.stages = nn.Sequential(VocoderStage(192, 8), VocoderStage(96, 8), VocoderStage(48, 4))
        self.last = _weight_normed(24, 1, 7)

    def forward(self, x: Tensor) -> Tensor:
        return torch.tanh(self.last(F.leaky_relu(self.stages(self.first(x)))))


def _example(
    make: Callable[[], nn.Module], shape: tuple[int, ...], seed: int = 0
) -> tuple[nn.Module, Tensor]:
    """The model in eval mode, and an input. Its BatchNorms have seen data, as a trained model's have."""
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(seed)
        model = make()
        norms: list[Any] = [m for m in model.modules() if isinstance(m, nn.BatchNorm2d | nn.BatchNorm3d)]
        for norm in norms:
            norm.momentum = None  # so one batch sets the statistics
            norm.weight.uniform_(0.3, 1)
            norm.bias.normal_(std=0.2)
        if norms:
            model(torch.randn(shape))
        return model.eval(), torch.randn(shape)


_PHOTO = (1, 3, 224, 224)
MODELS: dict[str, Callable[..., tuple[nn.Module, Tensor]]] = {
    "resnet18": partial(_example, partial(ResNet, BasicBlock, (2, 2, 2, 2)), _PHOTO),
    "resnet50": partial(_example, partial(ResNet, Bottleneck, (3, 4, 6, 3)), _PHOTO),
    "mobilenet-v2": partial(_example, MobileNetV2, _PHOTO),
    "convnext-tiny": partial(_example, ConvNeXtTiny, _PHOTO),
    "unet": partial(_example, partial(UNet, 2, 3, (32, 64, 128, 256)), (1, 3, 192, 192)),
    "unet-3d": partial(_example, partial(UNet, 3, 1, (16, 32, 64)), (1, 1, 48, 48, 48)),
    "vocoder": partial(_example, Vocoder, (1, 80, 100)),
}
