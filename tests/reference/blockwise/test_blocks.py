"""The block formats, against values that were worked out by hand."""

import numpy as np
import pytest

from qconform import reference
from qconform.reference import InvalidArgument, block_dequantize, block_quantize
from qconform.reference.core.compare import Tolerance, misses
from qconform.reference.core.registry import OPS
from qconform.reference.core.rules import Rules
from qconform.reference.tensors.blockwise.elements import E3M2, Integers
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS, BlockFormat
from qconform.reference.tensors.blockwise.packing import Stream

F = np.float32
WEIGHTS = F(np.random.RandomState(0).normal(0, 0.05, (8, 256)))
QUANTIZE = OPS["block_quantize"]


def block(*values, size=32):
    return F([[*values, *[0] * (size - len(values))]])


def departing(observed, *conventions, **arguments):
    due = QUANTIZE.expect(QUANTIZE.bind(**arguments), Rules.named(*conventions), observed)
    return [name for name in observed if misses(due[name], observed[name], Tolerance(), due[name].unjudged).any()]


@pytest.mark.parametrize(
    ("exponent", "peak", "scale", "values"),
    [
        ("floor", 6.5, 1, [6, 4, 4, 2, 1, 0]),
        ("floor", 7.5, 1, [6, 4, 4, 2, 1, 0]),
        ("even", 6.5, 1, [6, 4, 4, 2, 1, 0]),
        ("even", 7.5, 2, [8, 4, 4, 2, 1, 0]),
        ("rceil", 6, 1, [6, 4, 4, 2, 1, 0]),
        ("rceil", 6.5, 2, [6, 4, 4, 2, 1, 0]),
        ("ceil", 6, 2, [6, 4, 4, 2, 1, 0]),
    ],
)
def test_each_rule_for_the_shared_exponent(exponent, peak, scale, values):
    parts = block_quantize(x=[[peak, 5, 3.5, 1.75, 0.75, -0.25]], format="mxfp4", exponent=exponent)
    assert (parts["scale"].item(), block_dequantize(**parts, format="mxfp4")[0].tolist()) == (scale, values)


@pytest.mark.parametrize(
    ("format", "x", "packed"),
    [
        ("q4_0", block(-8, 7, 0.5, *[0] * 13, 1), "003c908f89" + "88" * 13),
        ("q4_1", block(15, 2.5), "003c00000f03" + "00" * 14),
        ("q5_0", block(-16, 15), "003cfeffffff000f" + "00" * 14),
        ("q8_0", block(127, -0.5, 2.5), "003c7fff03" + "00" * 29),
        ("gguf_mxfp4", block(12, -1), "800709" + "00" * 14),
        ("mxint8", [[1.5, -(2**-6)]], "60ff"),
        ("int4", [[7, -7, 0.5]], "1f08"),
        ("uint3", [[-1, 6, 1]], "b800"),
        ("nf4", [[-2, 2, 0]], "0f70"),
    ],
)
def test_the_bytes(format, x, packed):
    assert block_quantize(x=x, format=format)["packed"].tobytes().hex() == packed


def test_nvfp4_has_two_levels():
    parts = block_quantize(x=np.hstack([block(1344, 336, size=16), block(-3, 0.75, size=16)]), format="nvfp4")
    assert (parts["tensor_scale"], parts["scale"].tolist()) == (0.5, [[448, 1]])
    assert parts["codes"][0, [0, 1, 16, 17]].tolist() == [6, 1.5, -6, 1.5]


@pytest.mark.parametrize("format", BLOCK_FORMATS)
def test_every_format_reads_back_near_its_weights(format):
    parts = block_quantize(x=WEIGHTS, format=format)
    values = block_dequantize(**{name: part for name, part in parts.items() if name != "y"}, format=format)
    assert np.std(values - WEIGHTS) < 0.05 * max(2.8 * 2.0 ** -BLOCK_FORMATS[format].element.bits, 0.06)


@pytest.mark.parametrize("format", BLOCK_FORMATS)
def test_zeros_stay_zeros(format):
    parts = block_quantize(x=0 * WEIGHTS, format=format)
    assert not block_dequantize(**{name: part for name, part in parts.items() if name != "y"}, format=format).any()


def test_codes_are_judged_on_the_scales_that_come_with_them():
    parts = block_quantize(x=WEIGHTS, format="mxfp4", exponent="ceil")
    assert departing(parts, x=WEIGHTS, format="mxfp4") == ["scale"]
    assert departing(parts, "shared-exponent-rounded-up", x=WEIGHTS, format="mxfp4") == []
    parts["codes"][3, 5] += 12
    assert "codes" in departing(parts, "shared-exponent-rounded-up", x=WEIGHTS, format="mxfp4")


@pytest.mark.parametrize("format", ["q4_0", "q5_1", "gguf_mxfp4", "int4", "nvfp4"])
def test_bytes_alone_are_judged_in_full(format):
    packed = block_quantize(x=WEIGHTS, format=format)["packed"]
    assert departing({"packed": packed}, x=WEIGHTS, format=format) == []
    for place in (0, 1, 9):
        changed = packed.copy()
        changed[2, place] ^= 2
        assert departing({"packed": changed}, x=WEIGHTS, format=format) == ["packed"]


def test_a_search_answers_for_its_bytes_and_for_its_values():
    good, other = (block_quantize(x=x, format="q4_k") for x in (WEIGHTS, WEIGHTS[::-1]))
    assert departing(good, x=WEIGHTS, format="q4_k") == []
    for name in good:
        assert departing(good | {name: other[name]}, x=WEIGHTS, format="q4_k") == ["y"]


@pytest.mark.parametrize(
    "convention", ["searched-range-without-zero", "searched-offset-never-positive", "searched-weights-rounded-again"]
)
@pytest.mark.parametrize("wrong", [0, 3, np.nan])
def test_a_convention_of_a_search_excuses_only_its_own_error(convention, wrong):
    arguments = {"x": 1 + WEIGHTS * 2, "format": "uint8", "method": "k_quant"}
    assert departing({"y": arguments["x"] * wrong}, convention, **arguments) == ["y"]


@pytest.mark.parametrize(
    ("function", "arguments", "field"),
    [
        (block_quantize, {"x": [1, 2], "format": "int4"}, "x"),
        (block_quantize, {"x": [[1]], "format": "int9"}, "format"),
        (block_quantize, {"x": [[1] * 33], "format": "q4_0"}, "format"),
        (block_quantize, {"x": [[1]], "format": "mxfp4", "block_size": 16}, "block_size"),
        (block_quantize, {"x": [[1]], "format": "int4", "block_size": 0}, "block_size"),
        (block_quantize, {"x": [[1]], "format": "int4", "block_size": 2**40}, "block_size"),
        (block_quantize, {"x": [[1]], "format": "int4", "exponent": "ceil"}, "exponent"),
        (block_quantize, {"x": [[1]], "format": "int4", "method": "awq"}, "method"),
        (block_quantize, {"x": [[1]], "format": "nf4", "method": "hqq"}, "method"),
        (block_dequantize, {"format": "int4", "scale": 1}, "packed"),
        (block_dequantize, {"format": "q4_0", "packed": [[0] * 19]}, "packed"),
        (block_dequantize, {"format": "int4", "codes": [[8]], "scale": 1}, "codes"),
        (block_dequantize, {"format": "mxfp4", "codes": [[5]], "scale": 1}, "codes"),
        (block_dequantize, {"format": "mxfp4", "codes": [[4]], "scale": 3}, "scale"),
        (block_dequantize, {"format": "uint4", "codes": [[4]], "scale": 1}, "zero_point"),
        (block_dequantize, {"format": "int4", "codes": [[4]], "scale": 1, "offset": 0}, "offset"),
        (block_dequantize, {"format": "int4", "codes": [[1, 2]], "packed": [[0]], "scale": 1}, "codes"),
    ],
)
def test_bad_arguments_name_their_field(function, arguments, field):
    with pytest.raises(InvalidArgument) as error:
        function(**arguments)
    assert error.value.field == field


@pytest.mark.parametrize(
    ("element", "codes"), [(Integers(3, -4), [3, -1, 0, -2]), (E3M2, [28, -10, 0, -20])], ids=["int3", "float6"]
)
def test_a_new_format_is_one_record(monkeypatch, element, codes):
    monkeypatch.setitem(BLOCK_FORMATS, "new", BlockFormat("peak", element, Stream(element.bits), 4))
    parts = reference.block_quantize(x=[[84, -30, 0, -60]], format="new")
    y = reference.block_dequantize(packed=parts["packed"], scale=parts["scale"], shape=[1, 4], format="new")
    assert (parts["codes"].tolist(), y.tolist()) == ([codes], (parts["scale"] * codes).tolist())
