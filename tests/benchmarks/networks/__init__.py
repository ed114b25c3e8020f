"""Real networks, built by each framework's own tools in that framework's environment. What is built is kept."""

import importlib.util
import os
import shutil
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
#: They calibrate MiniLM. Each is padded to 32 tokens, so that the attention mask has work to do.
SENTENCES = (
    "A cat sleeps on the warm roof of a parked car.",
    "The committee will publish its report on river pollution in March, after two years of delay.",
    "How do I reset my password?",
    "Stir the flour into the melted butter, then add the milk a little at a time.",
    "Shares fell by 4% as the company warned of lower profits.",
    "She has played the violin since she was six.",
)
#: The release that goes with the tested torch.
TORCHVISION = "torchvision==0.28.0"


def python_of(framework):
    return locate([frameworks()[framework]], "cpu", [], None, True, print)[framework].python


def _build(script, framework, *arguments, **environment):
    command = [python_of(framework), Path(__file__).with_name(script), *arguments]
    subprocess.run(command, check=True, env=os.environ | environment)


def _build_with(packages, script, framework, *arguments):
    with tempfile.TemporaryDirectory() as scratch:  # the framework's environment stays as it is
        install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", python_of(framework)]
        subprocess.run([*install, "--target", scratch, "--no-deps", *packages], check=True)
        _build(script, framework, *arguments, PYTHONPATH=scratch)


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


def minilm(folder):
    """The folder `sentences` has the tokens of one sentence in each file."""
    if (folder / "minilm-4bit.onnx").exists():
        return
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download("Xenova/all-MiniLM-L6-v2", "tokenizer.json"))
    (folder / "sentences").mkdir(parents=True, exist_ok=True)
    for index, tokens in enumerate(map(tokenizer.encode, SENTENCES)):
        arrays = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask, "token_type_ids": tokens.type_ids}
        padded = {name: np.int64([[*ids, *[0] * 32][:32]]) for name, ids in arrays.items()}
        np.savez(folder / "sentences" / f"{index}.npz", **padded)
    shutil.copy(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"), folder / "minilm.onnx")
    _build_with(["onnx-ir", "typing-extensions", "sympy", "mpmath"], "minilm_onnx.py", "onnxruntime", folder)


def mobilenets_in_torch(folder):
    photos(folder)
    if not (folder / "mobilenet_v3-int8.pt").exists():
        _build_with([TORCHVISION, "pillow"], "mobilenets_torch.py", "torch", folder)


def mobilenets_as_tflite(folder):
    photos(folder)
    if not (folder / "mobilenet_v3-16x8.tflite").exists():
        _build("mobilenets_tflite.py", "tensorflow", folder)
