from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pytorch_lightning as lightning
import torch
from pytorch_lightning.utilities.exceptions import MisconfigurationException
from torch import nn
from torch.ao import quantization
from torch.ao.nn.intrinsic import qat

from qconform.adapters.api import Array, Call, Outputs, supported_if
from qconform.adapters.arguments.models import Layer
from qconform.adapters.drivers.lifecycle import (
    LEARNING_RATE,
    UNKNOWN,
    Changes,
    Fit,
    State,
    differ,
    refusal,
    switch_outputs,
)
from qconform.adapters.frameworks.lightning.module import API, Module, callback, loader, trainer
from qconform.adapters.frameworks.torch import get, put
from qconform.adapters.frameworks.torch.models.eager import integer_layers, quantized_layers
from qconform.adapters.frameworks.torch.models.settings import model_state


def _never(trainer: Any) -> bool:
    return False


def _even_epochs(trainer: Any) -> bool:
    return bool(trainer.current_epoch % 2 == 0)


def _last_epoch(trainer: Any) -> bool:
    return bool(trainer.current_epoch == trainer.max_epochs - 1)


_TRIGGERS = {"always": None, "never": _never, "even-epochs": _even_epochs, "last-epoch": _last_epoch}
_NO_TRIGGER = 1.5
_MISTAKES: dict[str, dict[str, Any]] = {
    "observer": {"observer_type": UNKNOWN},
    "stage": {"observer_enabled_stages": [UNKNOWN]},
    "trigger": {"collect_quantization": _NO_TRIGGER},
    "fuse": {"modules_to_fuse": [["network.blocks.0.parts.0", UNKNOWN]]},
}


class _Watcher(lightning.Callback):  # type: ignore[misc]
    """Hands each pass its batch, and notes what changed from its start to the start of the next."""

    def __init__(self, call: Call, batches: Iterator[Array], disable_one: bool, freeze_before: int | None) -> None:
        self._call, self._batches, self._disable_one, self._freeze_before = call, batches, disable_one, freeze_before
        self.changes, self.collections, self.outputs = Changes(), 0, dict[str, Array]()
        self._before: State | None = None
        self.checkpoint = ""
        self.trained: nn.Module
        #: The model before a checkpoint in mid-fit, and when its training goes on.
        self.resumed: tuple[nn.Module, nn.Module] | None = None
        self.after_training: list[State] = []

    def on_fit_start(self, trainer: Any, module: Module) -> None:
        self.outputs["quantized_layers"] = np.array(quantized_layers(module))
        if self._disable_one and not self.changes.rows:
            module.quant.apply(quantization.disable_observer)

    def on_train_epoch_start(self, trainer: Any, module: Module) -> None:
        if trainer.current_epoch == self._freeze_before:
            module.apply(qat.freeze_bn_stats)

    def start_pass(self, trainer: Any, module: Module, batch: Any, *indices: int) -> None:
        if self.changes.rows and self._before is None and trainer.state.fn == "fit":  # it has just resumed
            if trainer.sanity_checking:
                return
            self.resumed = self.trained, module.detached()
        self.end_pass(module)
        self._before = self.state(module)
        batch[0].copy_(put(self._call, next(self._batches)))
        if trainer.state.fn == "fit":
            self._counting = module.quant.register_forward_hook(self._count)

    on_train_batch_start = on_validation_batch_start = on_test_batch_start = on_predict_batch_start = start_pass

    def _stop_counting(self, trainer: Any, *arguments: Any) -> None:
        if trainer.state.fn == "fit":
            self._counting.remove()

    on_validation_batch_end = _stop_counting

    def on_train_batch_end(self, trainer: Any, module: Module, *arguments: Any) -> None:
        self._stop_counting(trainer)
        self.after_training.append(self.state(module))

    def _count(self, *arguments: Any) -> None:
        self.collections += 1

    def on_train_end(self, trainer: Any, module: Module) -> None:
        self.end_pass(module)
        self.trained = module.detached()
        trainer.save_checkpoint(self.checkpoint)

    def end_pass(self, module: Module) -> None:
        if self._before is not None:
            self.changes.note(self._before, self.state(module))
        self._before = None

    def state(self, module: Module) -> State:
        return model_state(self._call, module, module.quant if self._disable_one else None)


class _Copier(lightning.Callback):  # type: ignore[misc]
    def on_predict_start(self, trainer: Any, module: Module) -> None:
        with torch.inference_mode(False):  # or the copy could be run in no other mode
            self.loaded = module.detached()


def _mean_square(y: torch.Tensor) -> torch.Tensor:
    return y.square().mean()


def _module(model: list[Layer]) -> Module:
    return Module(model, _mean_square, LEARNING_RATE, 0.0)


def qat_lifecycle(call: Call, x: Array, **arguments: Any) -> Outputs:
    fit = Fit(**arguments)
    supported_if(fit.reload_before != 0, "a fit has no checkpoint before its first epoch")
    call.using(API)
    model, other = fit.model(), fit.model(0.5)
    slot = loader([(put(call, x[0].copy()),)])
    if mistake := fit.mistake:

        def configure(mistaken: bool) -> None:
            trainer([callback(model, **(_MISTAKES[mistake] if mistaken else {}))], 1).fit(_module(model), slot, slot)

        return refusal(configure, MisconfigurationException, str(_NO_TRIGGER) if mistake == "trigger" else UNKNOWN)
    settings = {
        "fuse": fit.fuse,
        "observer_type": "histogram" if fit.observer == "histogram" else "average",
        "collect_quantization": _TRIGGERS.get(fit.trigger, fit.trigger),
        **({} if fit.observe_in is None else {"observer_enabled_stages": fit.observe_in}),
    }
    watcher, copier, module = _Watcher(call, iter(x), fit.disable_one, fit.freeze_before), _Copier(), _module(model)
    with tempfile.TemporaryDirectory() as folder:
        watcher.checkpoint, resumed = str(Path(folder, "model.ckpt")), None
        if fit.reload_before is not None:
            unconverted = callback(model, **settings, quantize_on_fit_end=False)
            trainer([unconverted, watcher], fit.reload_before).fit(module, slot, slot)
            module, resumed = _module(other), watcher.checkpoint
        fitter = trainer(
            [callback(model, **settings, quantize_on_fit_end=fit.convert == "at-end"), watcher], fit.epochs
        )
        fitter.fit(module, slot, slot, ckpt_path=resumed)
        outputs = {"integer_layers_after_fitting": np.array(integer_layers(module))}
        if callable(settings["collect_quantization"]):
            call.omit("reload_changes_outputs", "the checkpoint holds the trigger's function, and is not unpickled")
        else:
            trainer([callback(model, **settings), copier], 1).predict(
                _module(other), slot, ckpt_path=watcher.checkpoint
            )
            pairs = filter(None, [(watcher.trained, copier.loaded), watcher.resumed])
            outputs["reload_changes_outputs"] = np.max([_differ(call, *pair, x[0]) for pair in pairs])

    module.calls_stubs = fit.convert == "later"
    fitter.validate(module, slot, verbose=False)
    fitter.test(module, slot, verbose=False)
    fitter.predict(module, slot)
    watcher.end_pass(module)
    outputs |= switch_outputs([*watcher.after_training, watcher.state(module)])
    if fit.convert == "later":
        quantization.convert(module.eval(), inplace=True)
    if fit.script:
        whole = module.detached()
        outputs["script_changes_outputs"] = _differ(call, whole, torch.jit.script(whole), x[0])
    outputs |= {"collections": np.array(watcher.collections), "integer_layers": np.array(integer_layers(module))}
    return outputs | watcher.outputs | watcher.changes.outputs()


def _differ(call: Call, first: nn.Module, second: nn.Module, x: Array) -> Array:
    """Both observe the batch, since a quantizer that has been reset cannot run otherwise."""
    for model in (first, second):
        if not isinstance(model, torch.jit.ScriptModule):
            model.apply(quantization.enable_observer)
    return differ(get(call, first(put(call, x))), get(call, second(put(call, x))))
