"""A convolution or linear layer with its batch norm: trained together, and folded into one layer."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import cast, get_args

import numpy as np

from qconform.reference.blocks.batch_norm import Statistics
from qconform.reference.blocks.convolution_gradients import Convolution
from qconform.reference.blocks.folded_layer import FoldedLayer, Mode
from qconform.reference.blocks.weight_quantizer import quantize_weights
from qconform.reference.conventions.training.folding import Fused, folded_axis, mode_after_fusion, returned_layer
from qconform.reference.conventions.training.normalization import epsilon_in_use, modes_in_use, settings_after_switch
from qconform.reference.core.arguments import as_finite, as_tensor, one_or_each, require, require_choice, require_shape
from qconform.reference.core.arrays import Array, f32
from qconform.reference.core.expected import Expected, Outputs, flag
from qconform.reference.core.registry import DERIVED, Arguments, op
from qconform.reference.core.rules import Rules
from qconform.reference.numerics.bounded import Bounded, rectify
from qconform.reference.numerics.floats import SMALLEST_NORMAL
from qconform.reference.tensors.grid import Grid, Scale, as_scale
from qconform.reference.tensors.kernels.convolution import Geometry, Pair

_CHANNEL_DEFAULTS = {"gamma": 1.0, "beta": 0.0, "running_mean": 0.0, "running_var": 1.0}
_PARAMETERS = dict.fromkeys(("w", "bias", *_CHANNEL_DEFAULTS), "float32")
_BASIS = "float32 roundings carried through each sum, in any order, and each product"
#: Below this, gamma / deviation can underflow.
_VANISHING = 1e-30


def _complete_parameters(arguments: Arguments) -> None:
    """Default the batch norm to a fresh one, and check the parameters of both layers."""
    w = as_tensor("w", arguments["w"], "float32")
    shapes = "[out, in / groups, height, width], or [out, in] for a linear layer"
    require(w.ndim in (2, 4) and w.size, "w", f"has shape {list(w.shape)}; give {shapes}")
    for name, default in _CHANNEL_DEFAULTS.items():
        if arguments[name] is None:
            arguments[name] = np.full(len(w), default, np.float32)
    for name in _PARAMETERS:
        if arguments[name] is not None:
            require_shape(name, as_finite(name, arguments[name]), w.shape if name == "w" else w.shape[:1])
    require((f32(arguments["running_var"]) >= 0).all(), "running_var", "is negative; give 0 or more")
    require(SMALLEST_NORMAL <= arguments["eps"] <= 1e38, "eps", "is no positive float32; give one such as 1e-5")
    groups = Geometry.of(groups=arguments["groups"]).groups
    require(len(w) % groups == 0, "groups", f"does not divide {len(w)} outputs; give a divisor")
    require(w.ndim == 4 or groups == 1, "groups", "does not apply to a linear layer; remove it")


def _complete_training(arguments: Arguments) -> None:
    """Give each pass its mode, and default the incoming gradient to ones."""
    _complete_parameters(arguments)
    x, w = as_finite("x", arguments["x"]), as_finite("w", arguments["w"])
    axes = "[passes, batch, channels, height, width]" if w.ndim == 4 else "[passes, batch, in]"
    require(x.ndim == w.ndim + 1 and x.size, "x", f"has shape {list(x.shape)}; give {axes}, none of them 0")
    geometry = Geometry.of(*(arguments[name] for name in ("stride", "padding", "dilation", "groups")))
    require(geometry.before == geometry.after, "padding", "differs between opposite sides; give [height, width]")
    require(w.ndim == 4 or geometry == Geometry(), "w", "is that of a linear layer; remove stride, padding, dilation")
    shape = (len(x), *geometry.output_shape(_as_images(x[0]), _as_images(w))[: w.ndim])
    if arguments["grad"] is None:
        arguments["grad"] = np.ones(shape, np.float32)
    require_shape("grad", as_finite("grad", arguments["grad"]), shape)

    given = arguments["mode"]
    modes = arguments["mode"] = [given] * len(x) if isinstance(given, str) else given
    require(len(modes) == len(x), "mode", f"names {len(modes)} passes, but x has {len(x)}; give one, or one a pass")
    for mode in modes:
        require_choice("mode", mode, get_args(Mode))
    require(0 <= arguments["momentum"] <= 1, "momentum", "is no weight; give 0 to 1, the old value's share")
    require(2 <= arguments["bits"] <= 8, "bits", f"{arguments['bits']} is out of range; give 2 to 8")
    if not arguments["track_running_stats"]:
        problem = "is false, which leaves no statistics to freeze or to fold; remove it"
        require("frozen" not in modes and not arguments["two_pass"], "track_running_stats", problem)


def _as_images(tensor: Array) -> Array:
    """A linear layer is a convolution of images with one pixel."""
    return tensor if tensor.ndim == 4 else tensor[..., None, None]


def _channels(values: Array) -> Bounded:
    return Bounded.exact(values[:, None, None])


def _weight_grid(w: Array, w_scale: Scale | None, bits: int) -> Grid | None:
    if w_scale is None:
        return None
    scale, qmax = one_or_each("w_scale", as_scale("w_scale", w_scale), len(w), "output"), 2 ** (bits - 1) - 1
    return Grid(scale.reshape(-1, 1, 1, 1), f32(0), -qmax, qmax)


@op(inputs={"x": "float32", **_PARAMETERS, "grad": "float32"}, complete=_complete_training)
def conv_bn(
    x: Array,
    w: Array,
    bias: Array | None = None,
    gamma: Array = DERIVED,
    beta: Array = DERIVED,
    running_mean: Array = DERIVED,
    running_var: Array = DERIVED,
    grad: Array = DERIVED,
    *,
    mode: Mode | list[Mode] = "train",
    momentum: float = 0.9,
    eps: float = 1e-5,
    w_scale: Scale | None = None,
    bits: int = 8,
    two_pass: bool = False,
    track_running_stats: bool = True,
    relu: bool = False,
    stride: Pair = 1,
    padding: Pair = 0,
    dilation: Pair = 1,
    groups: int = 1,
    rules: Rules,
    observed: Mapping[str, Array] | None,
) -> Outputs:
    """Run a convolution or linear layer and its batch norm as QAT does, forward and backward, for several passes.

    `x`, `grad` and every output have the passes on their first axis. Without `w_scale`, fake quantization is off.

    >>> out = conv_bn(x=[[[1], [2], [3], [6]]], w=[[1]])
    >>> [round(out[name].item(), 6) for name in ("running_mean", "running_var")]
    [0.3, 1.366667]
    """
    geometry, grid = Geometry.of(stride, padding, dilation, groups), _weight_grid(w, w_scale, bits)
    weights, shift = Bounded.exact(_as_images(w)), _channels(np.zeros(len(w)) if bias is None else bias)
    layer = FoldedLayer(weights, shift, _channels(gamma), _channels(beta), rules[epsilon_in_use](eps), momentum, rules)
    running = Statistics(_channels(running_mean), _channels(running_var)) if track_running_stats else None

    rows: list[Outputs] = []
    modes = rules[modes_in_use](np.array(mode)).tolist() if "frozen" in mode else mode
    for index, pass_mode in enumerate(cast(list[Mode], modes)):
        if pass_mode != "train":
            eps, momentum = rules[settings_after_switch](layer.eps, layer.momentum)
            layer = replace(layer, eps=eps, momentum=momentum)
        seen = {name: _as_images(values[index]) for name, values in (observed or {}).items()}
        convolution = Convolution(Bounded.exact(_as_images(x[index])), geometry)
        quantize = partial(quantize_weights, grid=grid, observed=seen.get("w_quantized"), rules=rules)
        if two_pass and running is not None and pass_mode == "train":
            y, quantized, running, backward = layer.two_pass(convolution, running, quantize)
        else:
            y, quantized, running, backward = layer.one_pass(convolution, running, pass_mode, quantize)
        incoming = Bounded.exact(_as_images(grad[index]))
        if relu:
            y, is_open = rectify(y, seen.get("y"))
            incoming = incoming * is_open
        results = {"y": y}
        if running is not None:
            results |= {"running_mean": running.mean, "running_var": running.variance}
            running = Statistics(
                running.mean.settled(seen.get("running_mean")), running.variance.settled(seen.get("running_var"))
            )
        results |= backward(incoming)._asdict()
        rows.append({} if quantized.expected is None else {"w_quantized": quantized.expected})
        rows[-1] |= {name: result.expected(_BASIS) for name, result in results.items()}

    shapes = {"y": grad.shape[1:], "dx": x.shape[1:], "dw": w.shape, "w_quantized": w.shape}
    names = [name for name in rows[0] if name != "dbias" or bias is not None]
    outputs = {name: _stacked([row[name] for row in rows], shapes.get(name, w.shape[:1])) for name in names}
    if grid is not None:
        scale = grid.scale.reshape(-1, *[1] * (w.ndim - 1))
        outputs["w_quantized"] = replace(outputs["w_quantized"], scale=scale)
        if track_running_stats and not two_pass and "train" in mode:
            # Weights that were quantized at a factor of 0 cannot be unfolded, so they have no batch statistics.
            for name in ("running_mean", "running_var", "dgamma"):
                outputs[name] = replace(outputs[name], unjudged=np.abs(gamma) < _VANISHING)
    return outputs


def _stacked(rows: list[Expected], shape: tuple[int, ...]) -> Expected:
    return Expected.stacked(rows).moved(lambda values: values.reshape(-1, *shape))


@op(inputs=_PARAMETERS, complete=_complete_parameters)
def fold_bn(
    w: Array,
    bias: Array | None = None,
    gamma: Array = DERIVED,
    beta: Array = DERIVED,
    running_mean: Array = DERIVED,
    running_var: Array = DERIVED,
    *,
    eps: float = 1e-5,
    groups: int = 1,
    automatic: bool = False,
    training: bool = False,
    rules: Rules,
) -> Outputs:
    """Fold a batch norm into the layer before it: w * k and beta + k * (bias - mean), k = gamma / sqrt(var + eps).

    With `automatic`, the framework is handed a model and must find the pair itself. The model is left with no
    batch norm, in the mode that `training` says it had.

    >>> out = fold_bn(w=[[3]], gamma=[4], beta=[1], running_mean=[5], running_var=[3], eps=1.0)
    >>> out["w"].tolist(), out["bias"].tolist(), int(out["batch_norms"])
    ([[6.0]], [-9.0], 0)
    """
    weights, shift = Bounded.exact(w), Bounded.exact(np.zeros(len(w)) if bias is None else bias)
    running = Statistics(Bounded.exact(running_mean), Bounded.exact(running_var))
    factor = Bounded.exact(gamma) * running.inverse_deviation(rules[epsilon_in_use](eps))
    along = [-1 if axis == rules[folded_axis](w.shape) else 1 for axis in range(w.ndim)]
    folded = Fused(
        weights * factor.moved(lambda values: values.reshape(along)),
        (running.centre(shift) * factor + Bounded.exact(beta)).rounded(1, np.abs(beta)),
        batch_norms=0,
    )
    layer = rules[returned_layer](folded, Fused(weights, shift, batch_norms=1))
    return {
        "w": layer.w.expected(_BASIS),
        "bias": layer.bias.expected(_BASIS),
        "batch_norms": flag(layer.batch_norms),
        "training": rules[mode_after_fusion](flag(training)),
    }
