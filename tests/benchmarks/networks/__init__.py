"""Real networks, built by each framework's own tools in that framework's environment. What is built is kept."""

import importlib.util
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from qconform.targets.environments.locate import locate
from qconform.targets.manifest import frameworks

#: These come with scikit-image. The first is the one that is inspected; all of them calibrate.
PHOTOS = ("chelsea.png", "coffee.png", "rocket.jpg", "astronaut.png", "motorcycle_left.png", "ihc.png")
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
#: The release that goes with the tested torch.
TORCHVISION = "torchvision==0.28.0"


def python_of(framework):
    return locate([frameworks()[framework]], "cpu", [], None, True, print)[framework].python


def _build(script, framework, *arguments, **environment):
    command = [python_of(framework), Path(__file__).with_name(script), *arguments]
    subprocess.run(command, check=True, env=os.environ | environment)


def photos(folder):
    """photos.npy holds them all, as ImageNet models take them. cat.npy and cat-nhwc.npy hold the first."""
    if (folder / "photos.npy").exists():
        return
    from PIL import Image, ImageOps

    paths = [Path(importlib.util.find_spec("skimage").origin).with_name("data") / name for name in PHOTOS]
    pixels = np.stack([ImageOps.fit(Image.open(path).convert("RGB"), (224, 224)) for path in paths])
    images = ((pixels / 255 - MEAN) / DEVIATION).astype(np.float32)
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "cat-nhwc.npy", images[:1])
    np.save(folder / "cat.npy", images[:1].transpose(0, 3, 1, 2).copy())
    np.save(folder / "photos.npy", images.transpose(0, 3, 1, 2).copy())


def resnet18(folder):
    photos(folder)
    if not (folder / "resnet18-fixed.onnx").exists():
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        with tempfile.TemporaryDirectory() as scratch:
            weights = Path(scratch, "weights.npz")
            np.savez(weights, **load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
            _build("resnet18_onnx.py", "onnxruntime", weights, folder)


def mobilenets_in_torch(folder):
    photos(folder)
    if not (folder / "mobilenet_v3-int8.pt").exists():
        with tempfile.TemporaryDirectory() as scratch:  # the framework's environment stays as it is
            install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python_of("torch")]
            subprocess.run([*install, "--target", scratch, "--no-deps", TORCHVISION, "pillow"], check=True)
            _build("mobilenets_torch.py", "torch", folder, PYTHONPATH=scratch)


def mobilenets_as_tflite(folder):
    photos(folder)
    if not (folder / "mobilenet_v3-int8.tflite").exists():
        _build("mobilenets_tflite.py", "tensorflow", folder)
