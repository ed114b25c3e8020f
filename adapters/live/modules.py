"""What matching by name needs to know about a framework's modules, and how they are borrowed without a trace."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

from qconform.adapters.api import Array
from qconform.adapters.live.contract import Arguments, Limits, Tensors, Weight, listed

#: The method that stands for calling the module itself.
CALL = "__call__"
#: Hears of a call before it starts: the method, and its arguments.
Enter = Callable[[str, Arguments], None]
#: Hears of its output, after the module's own hooks.
Leave = Callable[[Any], None]


class Modules(ABC):
    """A *layer* is compared as a whole, with its quantizers and wrappers. Any other module is looked into."""

    framework: str
    tensors: Tensors
    #: The next step for someone whose model has no quantized layer.
    how_to_quantize: str
    #: The next step for someone whose quantizers have seen no data.
    how_to_calibrate: str

    @abstractmethod
    def children(self, module: Any) -> dict[str, Any]:
        """The modules directly inside one, by name. A layer has none."""

    @abstractmethod
    def quantizes(self, layer: Any) -> bool:
        """Whether it rounds anything, as it is set now."""

    @abstractmethod
    def is_calibrated(self, layer: Any) -> bool:
        """False if a quantizer of its has no range yet."""

    @abstractmethod
    def is_stub(self, module: Any) -> bool:
        """Whether it only marks where values become integers, or floats again."""

    @abstractmethod
    def weights(self, layer: Any) -> dict[str, Weight]:
        """The weights that it computes with, any batch norm of its own folded in. Biases are left out."""

    @abstractmethod
    def quantizes_weights(self, layer: Any) -> bool: ...

    @abstractmethod
    def limits(self, layer: Any, method: str, output: Any) -> Limits | None:
        """The grid that this output lies on."""

    @abstractmethod
    def watch(self, module: Any, enter: Enter, leave: Leave) -> AbstractContextManager[Any]:
        """Report the module's calls."""

    def input_limits(self, layer: Any, tensor: Any) -> Limits | None:
        """The grid of a layer that quantizes its input in place of its output."""
        return None

    def is_identity(self, layer: Any) -> bool:
        """Whether it is what fusion leaves in the place of a layer."""
        return False

    def norm_factors(self, layer: Any) -> Array | None:
        """If it is a batch norm, what it multiplies each channel by."""
        return None

    def kind(self, module: Any) -> str:
        return type(module).__name__

    def run(self, model: Any, batch: Arguments) -> Any:
        return model(*batch.args, **batch.kwargs)

    def walk(self, module: Any, path: str = "") -> Iterator[tuple[str, Any]]:
        yield path, module
        for name, child in self.children(module).items():
            yield from self.walk(child, joined(path, name))

    def quantized_layers(self, model: Any) -> dict[str, Any]:
        return {path: layer for path, layer in self.walk(model) if not self.children(layer) and self.quantizes(layer)}

    def check_roles(self, original: dict[str, Any], quantized: dict[str, Any]) -> list[str]:
        """Refuse two models, given the quantized layers of each, unless they are float and quantized. Returns notes."""
        if original and not quantized:
            raise ValueError("only the first model is quantized; swap them, so that the float model comes first")
        if original:
            raise ValueError(
                f"the float model has quantized layers too ({listed(list(original), 3)}); pass a copy that was made "
                "before quantizing, which may have changed the model in place"
            )
        if not quantized:
            raise ValueError(f"the quantized model has no quantized layer; {self.how_to_quantize}")
        raw = [name for name, layer in quantized.items() if not self.is_calibrated(layer)]
        if 2 * len(raw) > len(quantized):
            raise ValueError(f"the quantizers of {listed(raw, 3)} have seen no data; {self.how_to_calibrate}")
        return [f"The quantizers of {listed(raw)} have seen no data: {self.how_to_calibrate}."] if raw else []


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


@contextmanager
def borrowed(modules: Iterable[Any], *, containers: bool = True) -> Iterator[None]:
    """Put back every attribute of these modules afterwards.

    Meanwhile they hold copies of their dicts, lists and sets, so hooks and buffers can be swapped in freely. A deep
    copy would not do: it drops hooks, packs weights again for the current engine, and doubles the memory.
    """
    saved = [(vars(module), dict(vars(module))) for module in modules]
    try:
        for attributes, before in saved if containers else ():
            attributes.update(
                {key: copy.copy(old) for key, old in before.items() if isinstance(old, dict | list | set)},
            )
        yield
    finally:
        for attributes, before in saved:
            attributes.clear()
            attributes.update(before)


def report_calls(module: Any, attribute: str, method: str, enter: Enter, leave: Leave) -> None:
    """Wrap a method of a borrowed module."""
    inner = getattr(module, attribute)

    def reporting(*args: Any, **kwargs: Any) -> Any:
        enter(method, Arguments(args, kwargs))
        output = inner(*args, **kwargs)
        leave(output)
        return output

    vars(module)[attribute] = reporting
