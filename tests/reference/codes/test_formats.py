"""Each record of a number format, against ml_dtypes and against what an adapter reads from its name."""

import ml_dtypes
import numpy as np
import pytest

from qconform import reference
from qconform.adapters.api import Unsupported
from qconform.adapters.arguments.formats import Quantizer
from qconform.reference.tensors.formats import CODE_FORMATS, REAL_FORMATS, Format

FORMATS = CODE_FORMATS | REAL_FORMATS


@pytest.mark.parametrize("name", FORMATS)
def test_a_record_agrees_with_ml_dtypes(name):
    record, dtype = FORMATS[name], np.dtype(getattr(ml_dtypes, name, name))
    info = ml_dtypes.finfo(dtype) if record.is_float else ml_dtypes.iinfo(dtype)
    assert (record.bits, record.limits) == (info.bits, (info.min, info.max))
    if record.is_float:
        assert (record.exponent_bits, record.mantissa_bits) == (info.nexp, info.nmant)
        kept = np.float32([np.nan, np.inf]).astype(dtype).astype(np.float32)
        assert [np.isnan(kept[0]), np.isinf(kept[1])] == [value in record.special_values for value in ("nan", "inf")]


@pytest.mark.parametrize("name", CODE_FORMATS)
def test_an_adapter_reads_the_same_from_the_name(name):
    record = CODE_FORMATS[name]
    qmin, qmax = map(int, record.limits)
    families = (f"{'float' if record.is_float else 'int'}{record.bits}",)
    whole, narrow = (Quantizer(1.0, 0, name, low, qmax, None, families=families) for low in (qmin, qmin + 1))
    assert (whole.bits, whole.storage, whole.whole_range) == (record.bits, record.storage, True)
    assert narrow.whole_range == record.is_float


@pytest.mark.parametrize("name", ["int2", "uint32", "float4_e2m1fn", "nf4"])
def test_an_adapter_declines_a_family_that_it_was_not_written_for(name):
    with pytest.raises(Unsupported, match=name):
        Quantizer(1.0, 0, name, 0, 1, None)


@pytest.mark.parametrize(
    ("record", "codes"),
    [
        (Format("int3", 3), [0, 2, -4, 3]),
        (Format("uint12", 12, signed=False), [0, 2, 0, 4095]),
        (Format("float6_e3m2fn", 6, exponent_bits=3), [0.3125, 2.5, -28, 28]),
    ],
)
def test_a_new_format_is_one_record(monkeypatch, record, codes):
    monkeypatch.setitem(CODE_FORMATS, record.name, record)
    grid = {"scale": 2.0, "zero_point": 0, "dtype": record.name}
    y = reference.quantize(x=[0.6, 5, -1e5, 1e5], **grid)
    assert (y.tolist(), reference.dequantize(x=y, **grid).tolist()) == (codes, [2 * code for code in codes])
