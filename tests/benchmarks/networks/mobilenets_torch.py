"""Write torchvision's MobileNetV2 and V3 Large, with seeded weights, as float and quantized TorchScript: `FOLDER`."""

import sys
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.ao import quantization

# The wheel on PyPI is built for CUDA, so beside a CPU torch its extension does not load, and the import then fails on
# these two detection ops. The models do not use them.
for name in ("nms", "qnms"):
    torch.library.define(f"torchvision::{name}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

from torchvision.models.quantization import mobilenet_v2, mobilenet_v3_large  # noqa: E402


def seeded(build, images):
    """The batch norms take the statistics of the photos, which keeps the signal alive through random weights."""
    torch.manual_seed(0)
    model = build().train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model(images)
    return model.eval()


@torch.no_grad()
def main(folder):
    warnings.simplefilter("ignore")
    images = torch.from_numpy(np.load(folder / "photos.npy"))
    for name, build in (("mobilenet_v2", mobilenet_v2), ("mobilenet_v3", mobilenet_v3_large)):
        model = seeded(build, images)
        torch.jit.trace(model, images[:1], check_trace=False).save(folder / f"{name}.pt")
        model.fuse_model()
        activations = quantization.MinMaxObserver.with_args(reduce_range=True)
        model.qconfig = quantization.QConfig(activations, quantization.default_per_channel_weight_observer)
        quantization.prepare(model, inplace=True)(images)
        quantization.convert(model, inplace=True)
        # One of each kind of TorchScript.
        saved = torch.jit.script(model) if name == "mobilenet_v3" else torch.jit.trace(model, images[:1])
        saved.save(folder / f"{name}-int8.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
