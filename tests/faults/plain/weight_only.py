"""A product of float activations and weights in blocks."""

import ml_dtypes
import numpy as np

from faults.plain.base import F, Plain

FLOATS = {"float32": F, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}


class WeightOnlyMatmul(Plain):
    def narrow(self, values):
        return F(F(values).astype(FLOATS[self.float_dtype]))

    def blocks(self):
        """The block of each column."""
        return np.arange(self.w.shape[1]) // self.block_size if self.block_index is None else self.block_index

    def of_weights(self, values):
        return values[:, self.blocks()]

    def zero_points(self):
        middle = 2 ** (int(self.w_dtype[4:]) - 1) if self.w_dtype.startswith("uint") else 0
        return np.full_like(self.scale, middle) if self.zero_point is None else self.zero_point

    def weights(self):
        values = (F(self.w) - self.of_weights(self.zero_points())) * self.of_weights(self.scale)
        return values if self.offset is None else values + self.of_weights(self.offset)

    def product(self, x, weights):
        return x @ weights.T

    def add_bias(self, y):
        return y if self.bias is None else y + self.bias

    def run(self):
        y = self.add_bias(self.product(self.x.reshape(-1, self.w.shape[1]), self.weights()))
        return {"y": self.narrow(y).reshape(*self.x.shape[:-1], -1)}


OPS = {"weight_only_matmul": WeightOnlyMatmul}
