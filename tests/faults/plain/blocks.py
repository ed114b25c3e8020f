"""Block formats: one class for both directions, with the layouts in `block_layouts`."""

import re

import ml_dtypes
import numpy as np

from faults.plain import block_layouts
from faults.plain.base import F, Plain

REALS = {"float32": F, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
E2M1, E4M3, E5M2 = ml_dtypes.float4_e2m1fn, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
FLOATS = {"fp4": E2M1, "e2m3": ml_dtypes.float6_e2m3fn, "e3m2": ml_dtypes.float6_e3m2fn, "e4m3": E4M3, "e5m2": E5M2}
TABLES = {
    "nf4": F(
        [
            *(-1, -0.6961928, -0.52507305, -0.3949175, -0.28444138, -0.18477343, -0.091050036, 0),
            *(0.0795803, 0.1609302, 0.2461123, 0.33791524, 0.44070983, 0.562617, 0.72295684, 1),
        ]
    ),
    "fp4": F(np.outer([1, -1], [0, 0.0625, 8, 12, 4, 6, 2, 3]).ravel() / 12),
}


def over(values, divisor):
    return np.where(divisor == 0, F(0), values / divisor)


class BlockFormat(Plain):
    exponent = method = None

    def setup(self):
        name = self.format
        self.bits = int(re.search(r"\d", name)[0])
        self.table = TABLES.get(name)
        self.floats = next((kind for key, kind in FLOATS.items() if key in name and name != "fp4"), None)
        self.unsigned = name.startswith("uint") or name in ("q4_1", "q5_1", "q2_k", "q4_k", "q5_k")
        self.middle = 0 if self.unsigned else 2 ** (self.bits - 1)
        self.top = 2**self.bits - 1 - self.middle
        if self.floats or self.table is not None:
            self.top = float(ml_dtypes.finfo(self.floats).max) if self.floats else 1
        self.unit = 2.0**-6 if name == "mxint8" else 1

    def narrow(self, values):
        return F(F(values).astype(REALS[self.float_dtype]))

    def block_numbers(self, rows, columns):
        """The block of each value, and the shape of the scales."""
        if self.table is not None:
            numbers = np.arange(rows * columns).reshape(rows, columns) // self.block_size
            return numbers, (1, numbers.max() + 1)
        down, across = np.arange(rows)[:, None] // self.block_rows, np.arange(columns) // self.block_size
        return down * (across[-1] + 1) + across, (down.max() + 1, across[-1] + 1)

    def spread(self, values):
        return values.ravel()[self.numbers]

    def stored_bias(self):
        return 0 if self.format in ("q8_0", "mxint8") else self.middle

    def first_in_high_nibble(self):
        return self.table is not None

    def layout(self):
        return block_layouts.GGUF.get(self.format)


class BlockQuantize(BlockFormat):
    def ends(self):
        low, high = np.full(self.grid, np.inf, F), np.full(self.grid, -np.inf, F)
        np.minimum.at(low.ravel(), self.numbers.ravel(), self.x.ravel())
        np.maximum.at(high.ravel(), self.numbers.ravel(), self.x.ravel())
        return low, high

    def peak(self):
        return np.abs(self.ends()).max(0)

    def range_with_zero(self):
        low, high = self.ends()
        return np.minimum(low, 0), np.maximum(high, 0)

    def saturate(self, steps):
        return np.clip(steps, -self.top, self.top)

    def codes(self, x, scale, zero_point=0):
        steps = F(over(x, self.spread(scale)))
        if self.floats:
            return F(self.saturate(steps).astype(self.floats))
        if self.table is not None:
            levels = np.unique(self.table)
            return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, steps)]
        return self.clamp(self.round(steps / F(self.unit)) + zero_point, -self.middle, self.top) * F(self.unit)

    def shared_exponent(self):
        peak, top = self.peak().astype(float), self.top * self.unit
        if self.exponent == "rceil":
            return np.ceil(np.log2(F(peak / top).astype(float)))
        if self.exponent == "even":
            peak = peak + 2 ** np.floor(np.log2(peak)) * float(ml_dtypes.finfo(self.floats).eps) / 2
        return (np.ceil if self.exponent == "ceil" else np.floor)(np.log2(peak)) - np.floor(np.log2(top))

    def power_of_two(self, exponent):
        return F(2 ** np.clip(exponent, -127, 127))

    def tensor_scale(self):
        return F(self.peak().max() / F(2688))

    def e4m3(self, values):
        return F(np.minimum(values, 448).astype(E4M3))

    def scale_of(self, low, high):
        return self.narrow((high.astype(float) - low) / self.top)

    def zero_point(self, low, scale):
        return np.clip(np.rint(over(-low, scale)), 0, self.top)

    def signed_peak(self):
        blocks = self.x.reshape(*self.grid, -1)
        return np.take_along_axis(blocks, np.abs(blocks).argmax(-1)[..., None], -1)[..., 0]

    def scale_for_codes(self, scale):
        return scale

    def ggml(self):
        low, high = self.ends()
        x, parts = self.x, {"scale": self.signed_peak() / F(-self.middle)}
        if self.unsigned:
            x, parts = x - self.spread(low), {"scale": (high - low) / F(self.top), "offset": low}
        elif self.bits == 8:
            parts = {"scale": self.peak() / F(127)}
        steps = x * self.spread(over(F(1), self.scale_for_codes(parts["scale"])))
        if self.bits == 8:
            codes = np.trunc(steps.astype(float) + np.copysign(0.5, steps))
        else:
            codes = np.trunc(steps + F(self.middle + 0.5)) - self.middle
        halves = {name: F(values.astype(np.float16)) for name, values in parts.items()}
        return {"codes": self.clamp(codes, -self.middle, self.top), **halves}

    def parts(self):
        name, x = self.format, self.x
        if name.startswith("q"):
            return self.ggml()
        if "mx" in name:
            scale = self.power_of_two(self.shared_exponent())
        elif name == "nvfp4":
            whole = self.tensor_scale()
            scale = self.e4m3(over(self.peak() / F(6), whole))
            return {"codes": self.codes(x, scale * whole), "scale": scale, "tensor_scale": whole}
        elif "nvfp4" in name:
            scale = self.e4m3(self.peak() / F(6))
        elif name.endswith("offset"):
            low, high = self.ends()
            scale = self.scale_of(low, high)
            return {"codes": self.codes(x - self.spread(low), scale), "scale": scale, "offset": low}
        elif self.unsigned:
            low, high = self.range_with_zero()
            scale = self.scale_of(low, high)
            zero = self.zero_point(low, scale)
            return {"codes": self.codes(x, scale, self.spread(zero)), "scale": scale, "zero_point": np.uint8(zero)}
        else:
            scale = self.scale_of(0, self.peak())
        return {"codes": self.codes(x, scale), "scale": scale}

    def multiples(self, sizes, most):
        """A float16 for each block of a K-quant, and the multiples of it that cover the sub-blocks."""
        unit = F(np.nextafter(np.float16(sizes.max(-1, keepdims=True) / most), np.float16(np.inf)))
        return unit, np.ceil(sizes / unit)

    def k_quant(self):
        count, most = {2: (16, 15), 3: (16, 31), 4: (8, 63), 5: (8, 63), 6: (16, 127)}[self.bits]
        x, parts = self.x.reshape(-1, count, 256 // count), {}
        if self.unsigned:
            parts["offset"], parts["sub_offset"] = self.multiples(np.maximum(-x.min(-1), 0), most)
            x = x + (parts["offset"] * parts["sub_offset"])[..., None]
        parts["scale"], parts["sub_scale"] = self.multiples(np.abs(x).max(-1) / self.top, most)
        codes = self.round(over(x, (parts["scale"] * parts["sub_scale"])[..., None]))
        return parts | {"codes": codes.reshape(self.x.shape)}

    def pack(self, parts):
        codes = parts["codes"]
        if self.floats:
            bits = codes.astype(self.floats).view(np.uint8)
        elif self.table is not None:
            bits = (codes[..., None] == self.table).argmax(-1).reshape(1, -1)
        else:
            bits = (codes / self.unit).astype(int) + self.stored_bias()
        if not self.layout():
            return block_layouts.stream(np.uint8(bits), self.bits, self.first_in_high_nibble())
        return block_layouts.write(self.layout(), parts | {"codes": bits}, self.format).reshape(len(codes), -1)

    def run(self):
        self.numbers, self.grid = self.block_numbers(*self.x.shape)
        parts = self.k_quant() if self.format.endswith("_k") else self.parts()
        if not self.floats and self.table is None and self.unit == 1:
            parts["codes"] = np.nan_to_num(parts["codes"]).astype(np.uint8 if self.unsigned else np.int8)
        parts["packed"] = self.pack(parts)
        if self.format.endswith("_k") or self.method not in (None, "qdq", "rtn"):
            given = vars(self) | {"zero_point": None, "offset": None, "tensor_scale": None} | parts
            parts["y"] = BlockDequantize(**given, shape=self.x.shape).outputs()["y"]
        return parts


class BlockDequantize(BlockFormat):
    def values(self, bits):
        if self.floats:
            return F(np.uint8(bits).view(self.floats))
        if self.table is not None:
            return self.table[bits]
        return (
            F(bits.astype(int) - self.stored_bias() if self.stored_bias() or self.unsigned else np.int8(bits))
            * self.unit
        )

    def scales(self, scale):
        return scale if self.tensor_scale is None else scale * self.tensor_scale

    def sub_blocks(self, unit, multiples):
        return np.repeat(unit * F(multiples), 256 // multiples.shape[1], 1).reshape(self.shape)

    def steps(self, codes):
        return codes if self.zero_point is None else codes - F(self.spread(self.zero_point))

    def run(self):
        self.numbers, _ = self.block_numbers(*self.shape)
        if self.layout():
            parts = block_layouts.read(self.layout(), self.packed, self.format)
        else:
            count = np.prod(self.shape) // len(self.packed)
            parts = {"codes": block_layouts.unstream(self.packed, self.bits, count, self.first_in_high_nibble())}
        codes = self.values(parts["codes"]).reshape(self.shape)
        if "sub_scale" in parts:
            y = codes * self.sub_blocks(parts["scale"], parts["sub_scale"])
            return {"y": y - self.sub_blocks(parts["offset"], parts["sub_offset"]) if "offset" in parts else y}
        y = self.steps(codes) * self.spread(self.scales(parts.get("scale", self.scale)))
        return {"y": self.narrow(y if self.offset is None else y + self.spread(self.offset))}


OPS = {"block_quantize": BlockQuantize, "block_dequantize": BlockDequantize}
