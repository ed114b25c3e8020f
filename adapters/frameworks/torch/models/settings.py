"""Setting up the fake quantizers of torch.ao and torchao, and reading them."""

from __future__ import annotations

from typing import Any

import torch
from torch import nn

from qconform.adapters.api import Array, Call, Outputs
from qconform.adapters.arguments.models import Wishes, grid, scheme
from qconform.adapters.drivers.lifecycle import SWITCH, State
from qconform.adapters.frameworks.torch import get
from qconform.adapters.frameworks.torch.models.layers import weight_quantizer


def activation_settings(library: Any, wishes: Wishes) -> dict[str, Any]:
    """For `library.FakeQuantize`. The integer kernels take unsigned activations."""
    settings = {
        "observer": library.MinMaxObserver if wishes.observer == "minmax" else library.MovingAverageMinMaxObserver,
        "qscheme": torch.per_tensor_symmetric if wishes.symmetric else torch.per_tensor_affine,
        "quant_min": 0,
        "quant_max": 2**wishes.bits - 1,
    }
    return settings | ({} if wishes.momentum is None else {"averaging_constant": 1 - wishes.momentum})


def weight_settings(library: Any, wishes: Wishes) -> dict[str, Any]:
    """A symmetric grid with the lowest code, as torch's own qconfigs have it."""
    narrow = weight_quantizer(library, 0 if wishes.per_channel is False else [0], wishes.bits)
    return narrow | {"quant_min": narrow["quant_min"] - 1}


def fake_quantizers(network: nn.Module) -> list[Any]:
    return [module for module in network.modules() if hasattr(module, "observer_enabled")]


def describe_quantizer(call: Call, place: str, module: nn.Module, channels: int = 0) -> Outputs:
    """The scheme of a fake quantizer, and the grid that it last used."""
    observer, kind = module.activation_post_process, type(module).__name__
    tracking = "ema" if hasattr(observer, "averaging_constant") else "minmax"
    described = scheme(
        observer.quant_min,
        observer.quant_max,
        symmetric=observer.qscheme in (torch.per_tensor_symmetric, torch.per_channel_symmetric),
        per_channel=observer.qscheme in (torch.per_channel_affine, torch.per_channel_symmetric),
        tracking="fixed" if "Fixed" in kind else "learned" if "Learnable" in kind else tracking,
        momentum=round(1 - getattr(observer, "averaging_constant", 1), 12),
    )
    return {
        f"{place}_scheme": described,
        **grid(place, get(call, module.scale), get(call, module.zero_point), channels),
    }


def model_state(call: Call, network: nn.Module, disabled: nn.Module | None) -> State:
    def copies(module: nn.Module, *endings: str) -> list[Array]:
        """An observer that has seen nothing holds infinities, and may change their number."""
        chosen = (tensor for name, tensor in module.named_buffers() if name.endswith(endings))
        return [get(call, tensor[tensor.isfinite()]) for tensor in chosen]

    observed = ("min_val", "max_val", "histogram")
    state = {
        "observers": copies(network, *observed),
        "statistics": copies(network, "running_mean", "running_var"),
        "weights": [get(call, parameter) for parameter in network.parameters()],
    }
    if disabled is not None:
        state["disabled_observer"] = copies(disabled, *observed)
        state |= {SWITCH: switch} if (switch := copies(disabled, "observer_enabled")) else {}
    return state
