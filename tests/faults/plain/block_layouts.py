"""Where each bit of a block lies. A GGUF layout gives, for each part, the place of every bit of every number."""

import ml_dtypes
import numpy as np

from faults.plain.base import F


def stream(numbers, bits, high_first):
    order = "big" if high_first else "little"
    planes = numbers[..., None] >> np.arange(bits, dtype=np.uint8)[:: -1 if high_first else 1] & 1
    return np.packbits(planes.reshape(len(numbers), -1), 1, order)


def unstream(packed, bits, count, high_first):
    planes = np.unpackbits(packed, 1, count * bits, "big" if high_first else "little").reshape(len(packed), count, bits)
    return planes @ (1 << np.arange(bits)[:: -1 if high_first else 1])


def field(count, byte, bits, run):
    i = np.arange(count)[:, None]
    return 8 * (byte + run * (i // (8 * run // bits)) + i % run) + bits * (i // run % (8 // bits)) + np.arange(bits)


def half(byte):
    return 8 * byte + np.arange(16)[None]


def six_bits(byte, nibble):
    low, high = field(4, byte, 8, 4), field(4, 12, 8, 4)[:, nibble : nibble + 4]
    return np.vstack([low[:, :6], np.hstack([high, low[:, 6:]])])


PAIRS = {"scale": half(0), "offset": half(2), "sub_scale": six_bits(4, 0), "sub_offset": six_bits(8, 4)}
GGUF = {
    "q4_0": {"scale": half(0), "codes": field(32, 2, 4, 16)},
    "q4_1": {"scale": half(0), "offset": half(2), "codes": field(32, 4, 4, 16)},
    "q5_0": {"scale": half(0), "codes": np.hstack([field(32, 6, 4, 16), field(32, 2, 1, 1)])},
    "q5_1": {"scale": half(0), "offset": half(2), "codes": np.hstack([field(32, 8, 4, 16), field(32, 4, 1, 1)])},
    "q8_0": {"scale": half(0), "codes": field(32, 2, 8, 32)},
    "gguf_mxfp4": {"scale": field(1, 0, 8, 1), "codes": field(32, 1, 4, 16)},
    "gguf_nvfp4": {"scale": field(4, 0, 8, 4), "codes": field(64, 4, 4, 8)},
    "q2_k": {
        "sub_scale": field(16, 0, 8, 16)[:, :4],
        "sub_offset": field(16, 0, 8, 16)[:, 4:],
        "codes": field(256, 16, 2, 32),
        "scale": half(80),
        "offset": half(82),
    },
    "q3_k": {
        "codes": np.hstack([field(256, 32, 2, 32), field(256, 0, 1, 32)]),
        "sub_scale": np.hstack([field(16, 96, 4, 8), field(16, 104, 2, 4)]),
        "scale": half(108),
    },
    "q4_k": {**PAIRS, "codes": field(256, 16, 4, 32)},
    "q5_k": {**PAIRS, "codes": np.hstack([field(256, 48, 4, 32), field(256, 16, 1, 32)])},
    "q6_k": {
        "codes": np.hstack([field(256, 0, 4, 64), field(256, 128, 2, 32)]),
        "sub_scale": field(16, 192, 8, 16),
        "scale": half(208),
    },
}


def scale_types(format):
    narrow = {"gguf_mxfp4": ml_dtypes.float8_e8m0fnu, "gguf_nvfp4": ml_dtypes.float8_e4m3fn}
    return (narrow[format], np.uint8) if format in narrow else (np.float16, np.uint16)


def size(layout):
    return sum(places.size for places in layout.values())


def write(layout, parts, format):
    planes = np.zeros((parts["codes"].size // len(layout["codes"]), size(layout)), np.uint8)
    floats, bits = scale_types(format)
    for name, places in layout.items():
        numbers = parts[name].astype(floats).view(bits) if name in ("scale", "offset") else parts[name]
        numbers = numbers.astype(int).reshape(len(planes), -1, 1) + 32 * ((format, name) == ("q3_k", "sub_scale"))
        planes[:, places] = numbers >> np.arange(places.shape[1]) & 1
    return np.packbits(planes, 1, "little")


def read(layout, packed, format):
    planes = np.unpackbits(packed, bitorder="little").reshape(-1, size(layout))
    parts = {name: planes[:, places] @ (1 << np.arange(places.shape[1])) for name, places in layout.items()}
    floats, bits = scale_types(format)
    if format in ("q3_k", "q6_k"):
        parts["sub_scale"] = parts["sub_scale"] - 32 if format == "q3_k" else np.int8(parts["sub_scale"])
    return parts | {name: F(parts[name].astype(bits).view(floats)) for name in ("scale", "offset") if name in parts}
