"""An image as an input. The model's shape tells its layout and size, and only the user knows its normalization."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from qconform.adapters.inspection.records import Port
from qconform.base.errors import UserError
from qconform.inspection.inputs.ports import Misfit
from qconform.reference.core.arrays import Array, f32

#: The mean and the deviation, for pixels from 0 to 1.
_NAMED = {
    "0..1": "0/1",
    "-1..1": "0.5/0.5",
    "0..255": f"0/{1 / 255}",
    "imagenet": "0.485,0.456,0.406/0.229,0.224,0.225",
}
CHOICES = f"{', '.join(_NAMED)}, or MEAN/STD for pixels from 0 to 1, such as 0.5,0.5,0.5/0.25,0.25,0.25"


@dataclass(frozen=True)
class Pixels:
    """What the user says of them."""

    normalize: str | None = None
    bgr: bool = False

    def statistics(self) -> tuple[Array, Array]:
        text = self.normalize or ""
        try:
            mean, deviation = (np.array(part.split(","), float) for part in _NAMED.get(text.lower(), text).split("/"))
        except ValueError:
            mean = deviation = np.zeros(0)
        if not {mean.size, deviation.size} <= {1, 3} or not np.isfinite([*mean, *deviation]).all() or 0 in deviation:
            raise UserError(f"--normalize: {text!r} is no normalization; give {CHOICES}")
        return mean, deviation

    def normalized(self, pixels: Array, port: Port) -> tuple[Array, str]:
        """`pixels` are bytes, in the input's layout. An input of plain bytes takes them as they are."""
        if self.normalize is None:
            if port.dtype == "uint8" and port.scale is None:
                return pixels, ""
            raise Misfit("is an image, whose normalization is not in the model", f"give --normalize: {CHOICES}")
        mean, deviation = self.statistics()
        axis = _channel_axis(port, pixels.shape)
        if max(mean.size, deviation.size) > pixels.shape[axis]:
            raise Misfit("has one channel", "give --normalize one mean and one deviation")
        values = (np.moveaxis(pixels, axis, -1) / 255 - mean) / deviation
        return f32(np.moveaxis(values, -1, axis)), f"normalized as {self.normalize}"


def _channel_axis(port: Port, shape: tuple[int, ...] | None = None) -> int:
    """A TorchScript file may declare no shape, and torch has the channels first."""
    sizes = port.shape if port.shape is not None else shape or (3, "height", "width")
    places = [axis for axis in (-3, -1) if len(sizes) in (3, 4) and sizes[axis] in (1, 3)]
    places = [axis for axis in places if len(places) == 1 or sizes[axis] == 3]
    if len(places) != 1:
        raise Misfit("is an image, and no one axis of 1 or 3 channels fits", "give it as a .npy file")
    return places[0]


def read_image(path: Path, port: Port, pixels: Pixels) -> tuple[Array, str]:
    """As bytes in the input's shape, and what was done."""
    from PIL import Image, ImageOps

    axis, shape = _channel_axis(port), port.shape or [1, 3, "height", "width"]
    height, width = shape[-2:] if axis == -3 else shape[-3:-1]
    mode, done = "RGB" if shape[axis] == 3 else "L", ""
    try:
        with Image.open(path) as file:
            if file.mode.startswith(("I", "F")):
                raise Misfit("is an image of more than 8 bits", "give it as a .npy file")
            image = (ImageOps.exif_transpose(file) or file).convert(mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: cannot be read as an image ({error}); check the file") from None
    size = width if isinstance(width, int) else image.width, height if isinstance(height, int) else image.height
    if size != image.size:
        image, done = ImageOps.fit(image, size), f", scaled and cropped at its centre to {size[0]} by {size[1]}"
    values = np.atleast_3d(np.asarray(image))[..., :: -1 if pixels.bgr else 1]
    colours = "grey" if mode == "L" else "BGR" if pixels.bgr else "RGB"
    values = np.moveaxis(values, -1, axis)
    return values[None] if len(shape) == 4 else values, f"read as {colours}{done}"
