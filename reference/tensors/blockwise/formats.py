"""Block formats, as records. docs/ops/blocks.md names the source of each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from qconform.reference.core.arrays import Array
from qconform.reference.tensors.blockwise.elements import (
    E2M1,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    E8M0,
    FLOAT16,
    FP4,
    NF4,
    Element,
    Integers,
    signed,
)
from qconform.reference.tensors.blockwise.packing import Field, Layout, Stream, Struct, half_field

#: The numbers that a quantized matrix is stored as, by name. Each is a matrix, but for `tensor_scale`.
Parts = dict[str, Array]
#: How a block's scale is chosen. `reference/blocks/blockwise/schemes.py` has a function for each.
Scheme = Literal[
    "peak",
    "zero_point",
    "offset",
    "shared_exponent",
    "two_levels",
    "ggml_peak",
    "ggml_signed_peak",
    "ggml_offset",
    "super_block",
]


@dataclass(frozen=True)
class BlockFormat:
    """A block's values are (codes - zero_point) * scale * tensor_scale + offset, of which it has some parts.

    A K-quant cuts its block into sub-blocks, whose values are codes * scale * sub_scale - offset * sub_offset.
    """

    scheme: Scheme
    element: Element
    layout: Layout
    #: None: a whole row.
    block_size: int | None
    #: The parts beside the codes, each with its type. None: the type of the weights, or float32 for `tensor_scale`.
    scales: Mapping[str, Element | None] = field(default_factory=lambda: {"scale": None})
    #: The blocks run on from one row into the next.
    flat: bool = False

    @property
    def types(self) -> dict[str, Element | None]:
        return {"codes": self.element, **self.scales}

    @property
    def has_fixed_size(self) -> bool:
        """A standard that gives the scale a type of its own also gives the size of the block."""
        return self.scales["scale"] is not None

    def pack(self, parts: Mapping[str, Array]) -> Array:
        """The bytes: a row of them for each row of codes, or one row in all if the format is flat."""
        patterns = {name: kind.patterns(parts[name]) for name, kind in self._packed_types.items()}
        return self.layout.pack({"codes": patterns["codes"].reshape(1, -1)} if self.flat else patterns)

    def unpack(self, packed: Array, shape: tuple[int, ...]) -> Parts:
        """The parts that the bytes of a matrix of this shape hold."""
        patterns = self.layout.unpack(packed, shape[0] * shape[1] if self.flat else shape[1])
        patterns["codes"] = patterns["codes"].reshape(shape)
        return {name: kind.values(patterns[name]) for name, kind in self._packed_types.items()}

    def packed_shape(self, shape: tuple[int, ...]) -> tuple[int, int]:
        rows, columns = (1, shape[0] * shape[1]) if self.flat else shape
        return rows, self.layout.row_bytes(columns)

    @property
    def _packed_types(self) -> dict[str, Element]:
        return {name: kind for name, kind in self.types.items() if kind and name in self.layout.parts}


def _mx(element: Element) -> BlockFormat:
    return BlockFormat("shared_exponent", element, Stream(element.bits), 32, {"scale": E8M0})


def _groups(bits: int) -> dict[str, BlockFormat]:
    unsigned, layout = Integers(bits), Stream(bits)
    return {
        f"int{bits}": BlockFormat("peak", signed(bits), layout, 32),
        f"uint{bits}": BlockFormat("zero_point", unsigned, layout, 32, {"scale": None, "zero_point": unsigned}),
        f"uint{bits}_offset": BlockFormat("offset", unsigned, layout, 32, {"scale": None, "offset": None}),
    }


def _gguf(scheme: Scheme, element: Element, *fields: Field, **sub_blocks: Integers) -> BlockFormat:
    layout = Struct(fields)
    halves: dict[str, Element] = {name: FLOAT16 for name in ("scale", "offset") if name in layout.parts}
    return BlockFormat(scheme, element, layout, layout.unit, {**halves, **sub_blocks})


def _nibbles(byte: int) -> Field:
    return Field("codes", byte, 32, 4, run=16)


def _fifth_bits(byte: int) -> Field:
    return Field("codes", byte, 32, 1, from_bit=4)


_SCALE, _SCALE_AND_OFFSET = half_field("scale", 0), (*half_field("scale", 0), *half_field("offset", 2))
#: Eight scales and eight offsets of 6 bits in 12 bytes.
_SIX_BIT_PAIRS = tuple(
    field
    for part, byte, nibble in (("sub_scale", 4, 0), ("sub_offset", 8, 4))
    for field in (
        Field(part, byte, 4, 6, run=4),
        Field(part, 12, 4, 4, run=4, first=4, at_bit=nibble),
        Field(part, byte, 4, 2, run=4, first=4, at_bit=6, from_bit=4),
    )
)

BLOCK_FORMATS = {
    "mxfp4": _mx(E2M1),
    "mxfp6_e2m3": _mx(E2M3),
    "mxfp6_e3m2": _mx(E3M2),
    "mxfp8_e4m3": _mx(E4M3),
    "mxfp8_e5m2": _mx(E5M2),
    "mxint8": _mx(Integers(8, -128, unit=2**-6)),
    "nvfp4": BlockFormat("two_levels", E2M1, Stream(4), 16, {"scale": E4M3, "tensor_scale": None}),
    "nvfp4_one_level": BlockFormat("peak", E2M1, Stream(4), 16, {"scale": E4M3}),
    **{name: record for bits in range(2, 9) for name, record in _groups(bits).items()},
    "nf4": BlockFormat("peak", NF4, Stream(4, "big"), 64, flat=True),
    "fp4": BlockFormat("peak", FP4, Stream(4, "big"), 64, flat=True),
    "float8_e4m3fn": BlockFormat("peak", E4M3, Stream(8), None),
    "float8_e5m2": BlockFormat("peak", E5M2, Stream(8), None),
    "q4_0": _gguf("ggml_signed_peak", signed(4), *_SCALE, _nibbles(2)),
    "q4_1": _gguf("ggml_offset", Integers(4), *_SCALE_AND_OFFSET, _nibbles(4)),
    "q5_0": _gguf("ggml_signed_peak", signed(5), *_SCALE, _fifth_bits(2), _nibbles(6)),
    "q5_1": _gguf("ggml_offset", Integers(5), *_SCALE_AND_OFFSET, _fifth_bits(4), _nibbles(8)),
    "q8_0": _gguf("ggml_peak", Integers(8, -128), *_SCALE, Field("codes", 2, 32, 8, run=32)),
    "gguf_mxfp4": BlockFormat(
        "shared_exponent", E2M1, Struct((Field("scale", 0, 1, 8), _nibbles(1))), 32, {"scale": E8M0}
    ),
    "gguf_nvfp4": BlockFormat(
        "peak", E2M1, Struct((Field("scale", 0, 4, 8), Field("codes", 4, 64, 4, run=8))), 16, {"scale": E4M3}
    ),
    "q2_k": _gguf(
        "super_block",
        Integers(2),
        Field("sub_scale", 0, 16, 4, run=16),
        Field("sub_offset", 0, 16, 4, run=16, at_bit=4),
        Field("codes", 16, 256, 2, run=32),
        *half_field("scale", 80),
        *half_field("offset", 82),
        sub_scale=Integers(4),
        sub_offset=Integers(4),
    ),
    "q3_k": _gguf(
        "super_block",
        signed(3),
        Field("codes", 0, 256, 1, run=32, from_bit=2),
        Field("codes", 32, 256, 2, run=32),
        Field("sub_scale", 96, 16, 4, run=8),
        Field("sub_scale", 104, 16, 2, run=4, from_bit=4),
        *half_field("scale", 108),
        sub_scale=signed(6),
    ),
    "q4_k": _gguf(
        "super_block",
        Integers(4),
        *_SCALE_AND_OFFSET,
        *_SIX_BIT_PAIRS,
        Field("codes", 16, 256, 4, run=32),
        sub_scale=Integers(6),
        sub_offset=Integers(6),
    ),
    "q5_k": _gguf(
        "super_block",
        Integers(5),
        *_SCALE_AND_OFFSET,
        *_SIX_BIT_PAIRS,
        Field("codes", 16, 256, 1, run=32, from_bit=4),
        Field("codes", 48, 256, 4, run=32),
        sub_scale=Integers(6),
        sub_offset=Integers(6),
    ),
    "q6_k": _gguf(
        "super_block",
        signed(6),
        Field("codes", 0, 256, 4, run=64),
        Field("codes", 128, 256, 2, run=32, from_bit=4),
        Field("sub_scale", 192, 16, 8, run=16),
        *half_field("scale", 208),
        sub_scale=Integers(8, -128),
    ),
}

# The params of a spec are checked against this annotation.
if TYPE_CHECKING:
    BlockFormatName = str
else:
    BlockFormatName = Literal[tuple(BLOCK_FORMATS)]
