"""An output of the reference, with everything needed to judge another implementation's against it."""

from dataclasses import dataclass

from qconform.reference.core.arrays import Array


@dataclass(frozen=True)
class Expected:
    """With `value` alone, every element must be equal. The other arrays broadcast to its shape."""

    value: Array
    #: The largest absolute error that float arithmetic can leave in a correct result.
    bound: Array | float | None = None
    #: Where `bound` or `other` comes from, in words.
    basis: str = ""
    #: The size of one code, for a float output that lies on a grid. No tolerance ever covers half of it.
    step: Array | float | None = None
    #: The second right answer where float noise precedes a rounding near a tie; elsewhere equal to `value`.
    other: Array | None = None
    #: Elements that have no defined value. What a target gives there is reported, not judged.
    unjudged: Array | None = None
    #: What the first axis counts, such as "batch" or "step", if it is time. A report then draws a trajectory.
    along: str = ""
    #: The trajectory is worth drawing even when it is right, as a training curve is.
    curve: bool = False
    #: A target may lack this without a word, as it lacks the scale of a quantizer that it need not insert.
    optional: bool = False
    #: A scalar that is worth showing whatever the verdict, as an accuracy is.
    metric: bool = False
    #: For a float output on no grid: how far it can move if each code that it is computed from moves by one.
    inherited_step: Array | float = 0.0


Outputs = dict[str, Expected]
