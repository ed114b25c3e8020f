import numpy as np
import pytest

from qconform import reference
from qconform.reference.core.compare import Tolerance, count_misses
from qconform.reference.core.registry import OPS


def test_fake_quantize_with_the_given_parameters_passes_on_100_seeds():
    op, scales, zero_points = OPS["observe_passive"], [0.1, 0.1, 0.037], [3, -100, -100]
    for seed in range(100):
        x = np.random.default_rng(seed).integers(-300, 300, (3, 50)) * 0.05  # rich in ties
        params = {"scale": scales, "zero_point": zero_points, "dtype": "int8"}
        truth = op.expect(op.bind(x=x, events=[[], ["reload"], ["disable"]], **params))
        y = reference.fake_quantize(x=x, axis=0, **params)["y"]
        actual = {"scale": np.float32(scales), "zero_point": np.array(zero_points), "y": y}
        assert count_misses(truth, truth, actual, Tolerance()) == 0
        assert count_misses(truth, truth, {"y": y + np.float32(scales)[:, None]}, Tolerance()) > 0


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("scale", {"scale": 0}),
        ("scale", {"scale": [1, 2, 3]}),
        ("zero_point", {"zero_point": 999}),
        ("events", {"events": [[], ["empty"]]}),
    ],
)
def test_bad_arguments_name_their_field(field, change):
    with pytest.raises(reference.InvalidArgument) as caught:
        reference.observe_passive(**{"x": [[1], [2]], "scale": 1, "zero_point": 0, "dtype": "uint8", **change})
    assert caught.value.field == field
