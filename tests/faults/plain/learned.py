"""LSQ and TQT in float32: one pass, and training."""

import numpy as np

from faults.plain.base import F, Plain, by_channel


class Learned(Plain):
    zero_point = 0

    def inside(self, v, low, high):
        """`low` and `high` are the ends of the range, in steps from zero."""
        return (v > low) & (v < high)

    def slope(self, v, codes, inside):
        """dy/dscale."""
        return np.where(inside, codes - v, codes)

    def input_gradient(self, grad, inside):
        return np.where(inside, grad, F(0))

    def scale_gradient(self, grad, v, codes, inside):
        return self.channel_sum(grad * self.slope(v, codes, inside), self.axis)

    def shift_gradient(self, grad, inside):
        return self.channel_sum(np.where(inside, F(0), grad), self.axis)

    def position(self, x, scale, offset):
        return (x - offset) / scale

    def value(self, codes, scale, offset):
        return codes * scale + offset

    def both_ways(self, x, grad, scale, offset):
        """y, dx, and the gradients of the step and the offset before any factor."""
        scale, offset, zero_point = (self.along(F(p), self.axis, x.ndim) for p in (scale, offset, self.zero_point))
        v = self.position(x, scale, offset)
        codes = F(self.encode(v, zero_point) - zero_point)
        inside = self.inside(v, self.qmin - zero_point, self.qmax - zero_point)
        y, dx = self.value(codes, scale, offset), self.input_gradient(grad, inside)
        return y, dx, self.scale_gradient(grad, v, codes, inside), self.shift_gradient(grad, inside)

    def descend(self, parameter, gradient):
        return parameter - F(self.learning_rate) * gradient

    def reload(self):
        """A checkpoint holds all the state."""

    def train(self):
        rows = []
        for index, (x, grad) in enumerate(zip(self.x, self.grad, strict=True)):
            self.index = index
            if index == self.reload_before:
                self.reload()
            rows.append(self.step(x, grad))
        return {name: np.stack([row[name] for row in rows if name in row]) for name in rows[-1]}


class Lsq(Learned):
    def offset_gradient(self, dshift):
        return dshift * F(self.grad_scale)

    def zero_point_gradient(self, dshift):
        return -F(self.scale) * dshift * F(self.grad_scale)

    def run(self):
        y, dx, dscale, dshift = self.both_ways(self.x, self.grad, self.scale, self.offset or 0)
        outputs = {"y": y, "dx": dx, "dscale": dscale * F(self.grad_scale)}
        if self.offset is not None:
            outputs["doffset"] = self.offset_gradient(dshift)
        if self.learn_zero_point:
            outputs["dzero_point"] = self.zero_point_gradient(dshift)
        return outputs


class LsqTraining(Learned):
    def sharing(self, x):
        """How many values share a step."""
        return by_channel(x, self.axis).shape[-1] // (len(x) if self.role == "activation" else 1)

    def factor(self, x):
        return F(1 / np.sqrt(self.sharing(x) * self.qmax))

    def first_step(self, rows):
        if self.learn_offset:
            return (rows.max(-1) - rows.min(-1)) / F(self.qmax - self.qmin)
        return F(2) * (self.sum(np.abs(rows)) / F(rows.shape[-1])) / np.sqrt(F(self.qmax))

    def first_offset(self, rows):
        return rows.min(-1) - F(self.qmin) * self.step_size

    def blend(self, old, new):
        return F(self.warmup_momentum) * old + F(1 - self.warmup_momentum) * new if self.index else new

    def positive(self, step):
        return np.where(step > 0, step, F(1e-4))

    def warm_up(self, rows):
        self.step_size = self.positive(self.blend(self.step_size, self.first_step(rows)))
        if self.learn_offset:
            self.offset = self.blend(self.offset, self.first_offset(rows))

    def learn(self, dscale, doffset):
        self.step_size = self.positive(self.descend(self.step_size, dscale))
        if self.learn_offset:
            self.offset = self.descend(self.offset, doffset)

    def start(self):
        self.offset = np.zeros(by_channel(self.x[0], self.axis).shape[:-1], F)
        self.step_size = self.offset + F(1 if self.scale is None else self.scale)

    def step(self, x, grad):
        if self.index < self.warmup:
            self.warm_up(by_channel(x, self.axis))
        y, dx, dscale, dshift = self.both_ways(x, grad, self.step_size, self.offset)
        row = {"scale": self.step_size, "offset": self.offset, "y": y}
        if self.index >= self.warmup:
            row |= {"dx": dx, "dscale": dscale * self.factor(x), "doffset": dshift * self.factor(x)}
            self.learn(row["dscale"], row["doffset"])
        return {name: values for name, values in row.items() if self.learn_offset or "offset" not in name}

    def run(self):
        self.start()
        return self.train()


class Tqt(Learned):
    def inside(self, v, low, high):
        return (self.round(v) >= low) & (self.round(v) <= high)

    def power(self, exponent):
        return np.ldexp(F(1), np.ceil(exponent).astype(int))

    def chain(self, exponent):
        """dscale/dlog2_scale, straight through the ceiling."""
        return self.power(exponent) * F(np.log(2))

    def tqt(self, x, grad, exponent):
        y, dx, dscale, _ = self.both_ways(x, grad, self.power(exponent), 0)
        return {"y": y, "dx": dx, "dlog2_scale": dscale * self.chain(exponent)}

    def run(self):
        return self.tqt(self.x, self.grad, F(self.log2_scale))


class TqtTraining(Tqt):
    def start(self):
        self.exponent = F(self.log2_scale)

    def step(self, x, grad):
        row = {"log2_scale": self.exponent, **self.tqt(x, grad, self.exponent)}
        self.exponent = self.descend(self.exponent, row["dlog2_scale"])
        return row

    def run(self):
        self.start()
        return self.train()


OPS = {"lsq": Lsq, "tqt": Tqt, "lsq_training": LsqTraining, "tqt_training": TqtTraining}
