"""The weights of a whole model that another warm-up of its learned scales turns into 0."""

import numpy as np

from qconform.reference.conventions.training.learned_scales import Setup, scale_estimate, scale_warm_up
from qconform.reference.core.arrays import f64
from qconform.reference.core.rules import Rules
from qconform.reference.models.training_quantizers import Grids
from qconform.reference.tensors.nodes import Node
from qconform.reference.tensors.setting import TRACKING

#: By layer, a share of its weights.
Shares = dict[str, float]


@scale_warm_up.effect
def most_zeroed(limits: Shares, model: list[Node], grids: Grids, rules: Rules) -> Shares:
    return limits


@most_zeroed.of("warm-up-averages-extremes", "warm-up-blends-undivided-range")
def _lost_in_warm_up(limits: Shares, model: list[Node], grids: Grids, rules: Rules) -> Shares:
    """The share that the second scale of the warm-up turns into 0. Training wins some back, so that is the most which
    the warm-up can account for.

    In some layer, the target's first two scales must be those of the rules: the second to within half, since the
    weights have moved by then.
    """
    lost, is_borne_out = {}, False
    for node in model:
        name = f"{node.name}.w"
        if name in grids and TRACKING[grids[name][0][0].tracking] == "learned":
            setting, scales = grids[name][0][0], f64([grid.scale.ravel() for _, grid in grids[name][:2]])
            rows = f64(node.tensors["w"]).reshape(node.channels, -1)
            setup = Setup(setting.qmin, setting.qmax, 0.9, False)
            first = rules[scale_estimate](rows, setup, rules)
            second = rules[scale_warm_up](scales[0], np.stack([rows, rows]), setup, rules).value
            lost[node.name] = max(limits[node.name], float(np.mean(np.abs(rows) < second[:, None] / 2)))
            is_borne_out |= bool((np.abs(scales - [first.value, second]) <= [first.error, second / 2]).all())
    return limits | lost if is_borne_out else limits
