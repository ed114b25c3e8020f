"""A network on both sides: layer by layer on the same inputs, and from end to end, where differences add up."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import partial

from qconform.port.gap import Gap
from qconform.port.networks import SCHEMES, WEIGHTED, Layer, Network, Scheme
from qconform.port.sides import Pairing, Sides
from qconform.reference.core.arrays import Array
from qconform.results.reply import Reply
from qconform.spec.case import Prepared


class Halted(Exception):
    """A side did not finish the network."""


@dataclass
class Passage:
    """One input through one network."""

    network: Network
    scheme: Scheme
    saturating: bool
    #: The layers that both sides run, each on the ground truth's input.
    layers: dict[Layer, Pairing]
    #: After each layer, where each side is fed its own results. Empty if that was not asked for, or was halted.
    onward: list[Gap] = field(default_factory=list)
    halted: str = ""

    @property
    def left_out(self) -> list[str]:
        """The ops of the layers that one side cannot run. The ground truth computes those on both."""
        return list(dict.fromkeys(layer.op for layer in self.network.layers if layer not in self.layers))


def passages(sides: Sides, network: Network, ops: Collection[str]) -> list[Passage]:
    """On the ordinary and the saturating input. From end to end only if `ops` has the network's weighted layers."""
    present = {layer.op for layer in network.layers}.intersection(ops)
    scheme = next((scheme for scheme in SCHEMES if present and _both_take(sides, network, scheme)), None)
    if scheme is None:
        return []
    whole = not present.isdisjoint(WEIGHTED)
    found = []
    for saturating in (False, True):
        ran = network.run(scheme, saturating, _truth)
        paired = {layer: sides.pair(prepared) for layer, prepared, _ in ran if whole or layer.op in ops}
        passage = Passage(network, scheme, saturating, {layer: p for layer, p in paired.items() if p and p.ran})
        try:
            passage.onward = list(_end_to_end(passage)) if whole else []
        except Halted as error:
            passage.halted = str(error)
        found.append(passage)
    return found


def _truth(layer: Layer, prepared: Prepared) -> Array:
    return prepared.truth["y"].value


def _both_take(sides: Sides, network: Network, scheme: Scheme) -> bool:
    first = next(prepared for layer, prepared, _ in network.run(scheme, False, _truth) if layer.op in WEIGHTED)
    pairing = sides.pair(first)
    return pairing is not None and pairing.ran


def _end_to_end(passage: Passage) -> Iterator[Gap]:
    runs = (passage.network.run(passage.scheme, passage.saturating, partial(_own, passage, side)) for side in (0, 1))
    for (_, prepared, first), (_, _, second) in zip(*runs, strict=True):
        yield Gap.between(prepared, Reply("ok", outputs={"y": first}), Reply("ok", outputs={"y": second}))


def _own(passage: Passage, side: int, layer: Layer, prepared: Prepared) -> Array:
    truth, pairing = _truth(layer, prepared), passage.layers.get(layer)
    if pairing is None:
        return truth
    target = pairing.targets[side]
    same_input = prepared.fingerprint == pairing.prepared.fingerprint
    reply = pairing.replies[side] if same_input else pairing.session.execute(prepared, target)
    if reply.status != "ok":
        raise Halted(f"{layer.op} on {target.name} ended as {reply.status}: {reply.message.partition(chr(10))[0]}")
    y = reply.outputs["y"]
    if y.shape != truth.shape or (y.astype(truth.dtype) != y).any():
        raise Halted(f"{layer.op} on {target.name} gave what the next layer cannot take: {y.dtype} of shape {y.shape}")
    return y.astype(truth.dtype)
