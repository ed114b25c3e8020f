import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from qconform.adapters.worker import protocol

TYPES = st.one_of(arrays.boolean_dtypes(), arrays.integer_dtypes(), arrays.floating_dtypes())
TENSORS = st.dictionaries(st.text(), arrays.arrays(TYPES, arrays.array_shapes(min_dims=0, min_side=0)), max_size=3)
BODIES = st.dictionaries(st.text(), st.none() | st.integers() | st.text() | st.floats(allow_nan=False), max_size=3)


@given(BODIES, TENSORS)
def test_a_message_arrives_bit_for_bit(body, tensors):
    tensors = {name: tensor.T for name, tensor in tensors.items()}
    received, copies = protocol.receive(io.BytesIO(b"".join(protocol.encode(body, tensors))))
    assert received == body
    described = [{k: (v.dtype, v.shape, v.tobytes()) for k, v in side.items()} for side in (tensors, copies)]
    assert described[0] == described[1]


@given(TENSORS, st.data())
def test_a_cut_off_message_is_never_taken_for_a_whole_one(tensors, data):
    message = b"".join(protocol.encode({}, tensors))
    with pytest.raises(EOFError):
        protocol.receive(io.BytesIO(message[: data.draw(st.integers(0, len(message) - 1))]))


@given(st.binary(max_size=60))
def test_a_garbled_header_is_refused(header):
    with pytest.raises((protocol.ProtocolError, EOFError)):
        protocol.receive(io.BytesIO(b"QCF1" + len(header).to_bytes(4, "little") + header))


def test_objects_do_not_travel():
    with pytest.raises(TypeError):
        protocol.encode({}, {"x": np.array([object()])})
