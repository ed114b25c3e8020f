"""`qconform port` between fake targets whose arithmetic is known."""

import re
from contextlib import closing

import numpy as np
import pytest

from qconform.port.display import describe_networks
from qconform.port.end_to_end import passages
from qconform.port.gap import Gap
from qconform.port.networks import SCHEMES, convolutional, feed_forward
from qconform.port.sides import Sides
from qconform.results.known import Known
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.targets.environments.locate import locate
from qconform.targets.manifest import select_targets
from support import qconform_here

QUANTIZE = """
import numpy as np
from qconform.adapters.api import broadcastable, supported_if

def quantize(call, x, scale, zero_point, qmin, qmax, axis, dtype, float_dtype, block_size, **others):
    supported_if(dtype in ("int8", "uint8") and float_dtype == "float32", "8 bits from float32 only")
    call.using("quantize")
    if block_size:
        spread = (np.repeat(values, block_size, axis) for values in np.broadcast_arrays(np.float32(scale), zero_point))
        scale, zero_point = (np.take(values, range(x.shape[axis]), axis) for values in spread)
    else:
        scale, zero_point = (broadcastable(values, x.ndim, axis) for values in (scale, zero_point))
    with np.errstate(all="ignore"):
        codes = np.rint({scaled}) + zero_point
    return {{"y": np.nan_to_num(np.clip(codes, qmin, qmax)).astype(np.int32)}}
"""
LINEAR = """
import numpy as np
from qconform.adapters.api import supported_if

def qlinear(call, x, w, bias, float_bias, x_scale, x_zero_point, w_scale, w_zero_point, y_scale, y_zero_point, **rest):
    supported_if(rest["dtype"] == "uint8" and float_bias is None and rest["w_dtype"] == "int8", "uint8 only")
    call.using("linear")
    sums = (np.float64(x) - x_zero_point) @ (np.float64(w).T - w_zero_point) + (0 if bias is None else bias)
    steps = sums * (np.float64(np.float32(x_scale)) * np.float32(w_scale) / np.float32(y_scale))
    low = max(rest["qmin"], y_zero_point) if rest["relu"] else rest["qmin"]
    return {{"y": np.clip({rounded} + y_zero_point, low, rest["qmax"]).astype(np.uint8)}}
"""


@pytest.fixture
def port(tmp_path):
    def call(op, source, destination):
        (tmp_path / "here.py").write_text(source)
        (tmp_path / "there.py").write_text(destination)
        done = qconform_here("port", "here.py", "there.py", "--op", op, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return call


def test_a_setting_is_verified_where_it_ends_the_difference_on_blocks_too(port):
    divides, multiplies = "x / np.float32(scale)", "x * (np.float32(1) / np.float32(scale))"
    shown = port("quantize", QUANTIZE.format(scaled=divides), QUANTIZE.format(scaled=multiplies))
    assert "only there: multiply-by-reciprocal" in shown
    assert "qconform inspect" in shown
    assert re.search(r"to avoid it: use scales that are powers of two \(verified on \d+ fresh inputs", shown)


def test_a_setting_that_leaves_the_outputs_apart_is_not_verified(faithful, rounds_away):
    """With powers of two the reciprocal is exact, but every near tie becomes a tie, which the two round apart."""
    done = qconform_here("port", faithful, rounds_away, "--op", "quantize")
    assert done.returncode == 0, done.stderr
    _, reciprocal, ties = done.stdout.split("  only rounds_away: ")
    assert reciprocal.startswith("multiply-by-reciprocal")
    assert "x = [1.55]" in reciprocal
    assert "goes from 15 to 16" in reciprocal
    assert ties.startswith("ties-away-from-zero")
    assert "verified" not in done.stdout


def test_the_same_arithmetic_changes_nothing(rounds_away):
    assert "the two agree on every case" in qconform_here("port", rounds_away, rounds_away, "--op", "quantize").stdout


@pytest.fixture
def through(tmp_path):
    """The feed-forward network on the ordinary and the saturating input, on a right kernel and another."""

    def call(rounded):
        files = tmp_path / "here.py", tmp_path / "there.py"
        for file, text in zip(files, ("np.rint(steps)", rounded), strict=True):
            file.write_text(LINEAR.format(rounded=text))
        sides = [select_targets([str(file)]) for file in files]
        locations = locate([side[0].framework for side in sides], "cpu", [], None, False, print)
        with closing(Session(Settings(locations), Known())) as session:
            return passages(Sides(session, *sides), feed_forward(0), ["qlinear"])

    return call


def alone(passage):
    return Gap.total(pairing.gap for pairing in passage.layers.values())


def test_differences_add_up_from_end_to_end(through):
    ordinary, _ = found = through("np.rint(steps + 0.01)")
    each, whole = alone(ordinary), ordinary.onward[-1]
    assert (each.moved < 0.011 * each.elements, each.steps) == (True, 1)
    assert (whole.moved > 0.1 * whole.elements, whole.steps > 1) == (True, True)
    shown = "\n".join(describe_networks(found))
    assert f"ordinary data: {whole.moved:,} of 27,648 outputs move" in shown
    assert "stood in for layers of quantize, qadd" in shown


def test_a_fault_at_the_ends_of_the_range_shows_on_saturating_data(through):
    ordinary, saturating = through("np.where(steps + y_zero_point > 300, -999, np.rint(steps))")
    assert (alone(ordinary).moved, alone(saturating).steps) == (0, 255)


@pytest.mark.parametrize("build", [convolutional, feed_forward])
@pytest.mark.parametrize("scheme", SCHEMES[::3], ids=str)
def test_a_network_computes_what_its_float_form_does_and_has_layers_of_real_size(build, scheme):
    steps = list(build(0).run(scheme, False, lambda layer, prepared: prepared.truth["y"].value))
    layer, _, codes = steps[-1]
    scale, zero_point = layer.grid(scheme)
    noise = (np.float64(codes) - zero_point) * scale - layer.floats
    assert np.linalg.norm(noise) < 0.15 * np.linalg.norm(layer.floats)
    assert max(codes.size for _, _, codes in steps) > 100_000
