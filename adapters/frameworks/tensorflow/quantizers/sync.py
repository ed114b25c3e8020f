"""tfmot's quantizers under a MirroredStrategy, whose replicas are devices of this process."""

from __future__ import annotations

import functools
from typing import Any

import tensorflow as tf

from qconform.adapters.api import Array, Call, Outputs, Unavailable, supported_if, trajectory
from qconform.adapters.drivers.streams import BEYOND, Events, follow
from qconform.adapters.frameworks.tensorflow.quantizers.observers import Observer


def observe_sync(call: Call, x: Array, events: Events, **settings: Any) -> Outputs:
    supported_if(x.shape[1] > 1, "it has no separate quantizer for replicas, so one is the plain quantizer")
    return follow(_Mirrored(call, _strategy(call.device, x.shape[1]), x.shape[2:], settings), x, events)


@functools.cache
def _strategy(device: str, count: int) -> Any:
    kind = "GPU" if device == "cuda" else "CPU"
    devices = [found.name for found in tf.config.list_logical_devices(kind)]
    if len(devices) < count:
        raise Unavailable(f"{count} replicas need {count} {kind} devices, and there are {len(devices)}")
    # The default on GPUs is NCCL, which opens sockets.
    return tf.distribute.MirroredStrategy(devices[:count], tf.distribute.ReductionToOneDevice())


class _Mirrored(Observer):
    def __init__(self, call: Call, strategy: Any, shape: tuple[int, ...], settings: dict[str, Any]) -> None:
        self._strategy = strategy
        super().__init__(call, shape, False, **settings)

    def scope(self) -> Any:
        return self._strategy.scope()

    def observe(self, batch: Array) -> Outputs:
        shares = self._strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(batch[replica.replica_id_in_sync_group])
        )
        flags = self._training, self._layer.trainable
        if flags not in self._updates:
            update = functools.partial(self.update)
            xla = self.call.variant == "xla"
            self._updates[flags] = tf.function(update, jit_compile=True, autograph=False) if xla else update
        # Given the compiled function itself, the strategy would compile all replicas as one, which XLA cannot place.
        results = self._strategy.run(lambda *own: self._updates[flags](*own), (shares, tf.constant(BEYOND)))
        return trajectory([self.state(*own) for own in self._strategy.experimental_local_results(results)])
