"""OpenCV without AVX-512. It reads that setting as it loads, so this module must be the one to load it."""

import os

os.environ["OPENCV_CPU_DISABLE"] = "AVX512F,AVX512-COMMON,AVX512-SKX,AVX512-CNL,AVX512-CLX,AVX512-ICL"

import cv2

from convlab_lab.convolution.conv_data import ConvData
from convlab_lab.experiments.peers import opencv_conv
from convlab_lab.measure.subject import CaseSkipped, Context, Subject


def planes(data: ConvData, context: Context) -> Subject:
    # The line has a * for each optional instruction set, and a ? after those that are not in use.
    if any("AVX512" in name and not name.endswith("?") for name in cv2.getCPUFeaturesLine().split()):
        raise CaseSkipped("this build of OpenCV could not be limited to AVX2")
    return opencv_conv.planes(data, context)
