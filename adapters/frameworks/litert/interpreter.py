"""Running a model on a variant's kernels, with proof that they are the ones that ran.

The interpreter picks a kernel by the types of the tensors and never rewrites a model, so integer tensors mean an
integer kernel. What can happen silently is that XNNPACK declines an operator, which then runs on a builtin kernel.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from ai_edge_litert.interpreter import Interpreter, OpResolverType

from qconform.adapters.api import Array, Call
from qconform.adapters.drivers.devices import WrongKernel
from qconform.adapters.frameworks.litert import THREADS
from qconform.adapters.frameworks.litert.model import Operator, serialize, tensors_of

RESOLVERS = {
    "reference": OpResolverType.BUILTIN_REF,
    "builtin": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": OpResolverType.AUTO,
}


class CallElsewhere(Call, ABC):
    """A call of another runtime of the same format, for which this adapter only writes the model."""

    @abstractmethod
    def run_model(self, operators: Sequence[Operator], threads: int) -> list[Array]:
        """Every output of the last operator."""


def run(call: Call, *operators: Operator, threads: int = THREADS) -> Array:
    """Run the operators in turn, and return the first output of the last. Name the API with `call.using` first."""
    return run_all(call, *operators, threads=threads)[0]


def run_all(call: Call, *operators: Operator, threads: int = THREADS) -> list[Array]:
    """As `run`, with every output of the last operator."""
    if isinstance(call, CallElsewhere):
        return call.run_model(operators, threads)
    interpreter = Interpreter(
        model_content=serialize(operators), experimental_op_resolver_type=RESOLVERS[call.variant], num_threads=threads
    )
    interpreter.allocate_tensors()
    _check_delegation(call, interpreter, operators)
    call.ran_on("cpu")  # there is no delegate but XNNPACK
    index = tensors_of(operators)
    for tensor, position in index.items():
        if tensor.feed is not None:
            interpreter.set_tensor(position, tensor.feed.copy(order="C"))
    interpreter.invoke()
    return [interpreter.get_tensor(index[tensor]) for tensor in operators[-1].outputs]


def _check_delegation(call: Call, interpreter: Interpreter, operators: Sequence[Operator]) -> None:
    """XNNPACK ran everything if one delegate node yields the model's outputs and reads no operator's result."""
    delegates = [node for node in interpreter._get_ops_details() if node["op_name"] == "DELEGATE"]
    if call.variant != "xnnpack":
        if delegates:
            raise WrongKernel(f"a delegate took over from the {call.variant} kernels")
        return
    index = tensors_of(operators)
    computed = {index[tensor] for item in operators for tensor in item.outputs}
    final = {index[tensor] for tensor in operators[-1].outputs}
    if not any(final <= set(node["outputs"]) and computed.isdisjoint(node["inputs"]) for node in delegates):
        names = ", ".join(item.name for item in operators)
        raise WrongKernel(f"XNNPACK declined {'part of ' if delegates else ''}{names}; builtin kernels would run")
