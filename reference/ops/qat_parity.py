"""One model through a framework's whole workflow, held against the reference at every stage and layer."""

from functools import partial

from qconform.reference.core.arguments import require
from qconform.reference.core.arrays import Array
from qconform.reference.core.expected import Outputs
from qconform.reference.core.registry import op
from qconform.reference.core.rules import Rules
from qconform.reference.models.description import Layers, complete_model, nodes
from qconform.reference.models.inference import Inference
from qconform.reference.models.quantizer import Observer, Wishes
from qconform.reference.models.record import Observed, Record, closed
from qconform.reference.models.simulation import Simulation, Trained
from qconform.reference.models.stages import recalled
from qconform.reference.tensors.nodes import Node


@op(inputs={"x": "float32", "weights": "float32"}, complete=complete_model, staged=True)
def qat_parity(
    x: Array,
    weights: Array,
    *,
    layers: Layers,
    converted: bool = True,
    channels_last: bool | None = None,
    bits: int = 8,
    observer: Observer | None = None,
    momentum: float | None = None,
    symmetric: bool | None = None,
    per_channel: bool | None = None,
    rules: Rules,
    observed: Observed,
) -> Outputs:
    """Run a model as floats, prepared with fake quantization off and on, and converted to integers.

    Each of the first three stages starts from `weights`, takes all batches of `x` but the last in training mode, and
    the last in evaluation mode with its observers stopped. Unless `converted` is false, the integer model then takes
    the last batch. `channels_last` says how images lie in memory, and never changes the answer. Outputs are named
    `stage/layer.tensor`, and have one row a batch.

    >>> fc = {"name": "fc", "type": "linear", "outputs": 1, "bias": False}
    >>> out = qat_parity(x=[[[255, 0]], [[2.25, 0]]], weights=[1, 0], layers=[fc])
    >>> [round(out[f"{stage}/fc.y"][-1].item(), 4) for stage in ("float", "off", "on", "int8")]
    [2.25, 2.25, 2.0, 2.0]
    """
    require(len(x) > 1, "x", "has one batch; give at least one to train on and one to evaluate")
    model, wishes = nodes(layers, weights), Wishes(bits, observer, momentum, symmetric, per_channel)
    outputs: Outputs = {}
    for stage in ("float", "off", "on"):
        simulate = partial(_simulated, model, x, Record(stage, observed), wishes if stage == "on" else None)
        simulated, trained = (
            simulate(rules)
            if observed is None
            else recalled(f"{stage} {wishes}", (x, weights, layers, observed), rules, simulate)
        )
        outputs |= simulated
    if converted:
        last = Record("int8", observed)
        Inference(model, trained, last, rules, in_floats=False).run(x[-1])
        outputs |= last.outputs()
    return closed(outputs, observed)


def _simulated(
    model: list[Node], x: Array, record: Record, wishes: Wishes | None, rules: Rules
) -> tuple[Outputs, Trained]:
    trained = Simulation(model, record, rules, wishes, prepared=record.stage != "float").run(x)
    return record.outputs(), trained
