"""The colour and marker of each convolution variant, which are the same in every experiment's figures."""

from collections.abc import Mapping
from typing import Any

from convlab_lab.convolution.cases import FFT_CPP, FFT_PYTHON, GEMM, NO_ONEDNN, OURS, TORCH
from convlab_lab.looks import BLUE, BROWN, GREEN, MARKERS, PINK, PURPLE, RED, SKY, Look


def users_kernels(config: Mapping[str, Any]) -> list[str]:
    return [f"kernel:{name}" for name in config.get("kernels") or ()]


def convolution_looks(config: Mapping[str, Any]) -> dict[str, Look]:
    return {
        TORCH: Look(BLUE, "o"),
        NO_ONEDNN: Look(SKY, "o"),
        GEMM: Look(BROWN, "s"),
        FFT_PYTHON: Look(PURPLE, "^"),
        FFT_CPP: Look(PINK, "v", is_dotted=True),
        OURS: Look(GREEN, "D"),
        **{id: Look(RED, MARKERS[index % len(MARKERS)]) for index, id in enumerate(users_kernels(config))},
    }
