"""The seven models that `peers` races, with random weights, for `convlab why`.

convlab why examples/models.py:resnet18
"""

from convlab_lab.experiments.peers.models import MODELS

resnet18, resnet50 = MODELS["resnet18"], MODELS["resnet50"]
mobilenet_v2, convnext_tiny = MODELS["mobilenet-v2"], MODELS["convnext-tiny"]
unet, unet_3d, vocoder = MODELS["unet"], MODELS["unet-3d"], MODELS["vocoder"]
