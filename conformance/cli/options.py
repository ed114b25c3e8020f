"""Arguments that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class Device(str, Enum):
    cpu = "cpu"
    cuda = "cuda"


Specs = Annotated[
    list[Path] | None,
    Argument(metavar="[SPEC]...", help="Spec files, or folders of them. Default: the built-in specs."),
]
Targets = Annotated[
    list[str] | None,
    Option("--target", metavar="T", help="A framework or framework/variant. Repeatable. Default: all."),
]
Ops = Annotated[list[str] | None, Option("--op", metavar="OP", help="Only this op. Repeatable.")]
Cases = Annotated[
    list[str] | None, Option("--case", metavar="NAME", help="Only this case; * matches anything. Repeatable.")
]
Full = Annotated[bool, Option("--full", help="Add the slow cases.")]
DeviceOption = Annotated[Device, Option("--device", help="Where the frameworks compute.")]
Install = Annotated[bool, Option("--install", help="Build and cache an environment for each missing framework.")]
Python = Annotated[
    str | None,
    Option("--python", metavar="EXE", help="Test the frameworks in this interpreter's environment."),
]
Pins = Annotated[
    list[str] | None,
    Option("--pin", metavar="NAME==VERSION", help="Test this version of a framework or its add-on. Repeatable."),
]
KnownFiles = Annotated[
    list[Path] | None,
    Option("--known", metavar="FILE", help="Your known deviations and baseline. Repeatable."),
]
Seed = Annotated[int, Option("--seed", help="Varies every generated input.")]
Timeout = Annotated[float, Option("--timeout", metavar="SECONDS", min=0.001, max=1e6, help="The limit for one case.")]
Out = Annotated[Path, Option("--out", metavar="DIR", help="Receives results.json and report.html.")]
Inputs = Annotated[
    list[str] | None,
    Option(
        "--inputs",
        metavar="[NAME=]PATH",
        help="A .npy, .npz or .pb file, an image, or a folder of them. Repeatable. Default: seeded random inputs.",
    ),
]
Normalize = Annotated[
    str | None,
    Option(metavar="HOW", help="For images: 0..1, -1..1, 0..255, imagenet, or MEAN/STD for pixels from 0 to 1."),
]
Bgr = Annotated[bool, Option("--bgr", help="For images: the model takes blue first.")]
Provider = Annotated[
    str | None,
    Option(metavar="NAME", help="ONNX Runtime's execution provider, such as CUDA. Default: the CPU's."),
]
