"""What the adapters of `qresize` share."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar

from qconform.adapters.api import Array, supported_if
from qconform.adapters.arguments.unweighted import Output, input_of, same_grid

Setting = TypeVar("Setting")
#: The coordinates, and the rule for the nearest pixel or else "bilinear".
Method = tuple[str, str]

#: The attributes that TensorFlow and TFLite have for each.
TENSORFLOW_METHODS: dict[Method, tuple[bool, bool]] = {
    ("half_pixel", "bilinear"): (False, True),
    ("half_pixel", "round_prefer_ceil"): (False, True),
    ("align_corners", "bilinear"): (True, False),
    ("align_corners", "round_prefer_ceil"): (True, False),
    ("asymmetric", "bilinear"): (False, False),
    ("asymmetric", "floor"): (False, False),
}


def setting_for(params: dict[str, Any], settings: Mapping[Method, Setting]) -> Setting:
    """What the framework calls the case's way to resize, given all the ways that it has."""
    coordinates, rule = params["coordinates"], "bilinear" if params["mode"] == "bilinear" else params["nearest_rule"]
    if coordinates == "pytorch_half_pixel" and min(params["size"]) > 1:
        coordinates = "half_pixel"
    blend = "bilinear resizing" if rule == "bilinear" else f"nearest pixel by {rule}"
    supported_if((coordinates, rule) in settings, f"it has no {blend} with {coordinates} coordinates")
    return settings[coordinates, rule]


def require_same_grid(x: Array, y: Output, params: dict[str, Any]) -> None:
    supported_if(same_grid(input_of(x, params), y), "resizing keeps the input's grid")


def require_size_alone(x: Array, params: dict[str, Any]) -> None:
    """For an API that places the new pixels by the two sizes."""
    if params["factor"] is not None:
        whole = [length * by for length, by in zip(x.shape[2:], params["factor"], strict=True)] == params["size"]
        supported_if(whole, "it places pixels by the size, never by a factor that the size was rounded from")
