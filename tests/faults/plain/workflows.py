"""The four workflows of a whole model."""

import copy

import numpy as np

from faults.plain.base import F, wide
from faults.plain.network import Network

FIRST_STEPS = 5
DESCRIBING = ("_scheme", "_scale", "_zero_point", ".quantized")


def staged(stage, traces, endings=""):
    """One row a batch, for all that can change."""
    once = ("_scheme", ".quantized", ".integer")
    return {
        f"{stage}/{name}": traces[-1][name] if name.endswith(once) else np.stack([trace[name] for trace in traces])
        for name in traces[-1]
        if name.endswith(endings)
    }


class Parity(Network):
    def run(self):
        outputs = {}
        for stage in ("float", "off", "on"):
            self.build(stage)
            outputs |= staged(stage, list(self.traces(self.x)))
        if self.converted:
            self.infer(self.convert(), self.x[-1])
            outputs |= staged("int8", [self.trace])
        return outputs


class Export(Network):
    def saved(self, file):
        return copy.deepcopy(file)

    def loaded_output(self, file, x):
        return self.infer(file, x)

    def run(self):
        self.build("on")
        *_, trace = self.traces(self.x)
        outputs = staged("before", [trace], (*DESCRIBING, ".running_mean", ".running_var"))
        file = self.convert()
        outputs |= {"before/folded": 1, "before/integer_bias": 1, "before/y": self.infer(file, self.x[-1])}
        return outputs | {"y": self.loaded_output(self.saved(file), self.x[-1])}


class Descending(Network):
    """It trains the linear layers at the end of the model. Those before them keep their weights."""

    learning_rate, sgd_momentum = 0.01, 0.0

    def build(self, stage, factor=1):
        super().build(stage, factor)
        self.velocities = {}

    def through_quantizer(self, place, grad):
        scale, zero_point = self.grid(place)
        codes = np.rint(self.unrounded[place] / scale) + zero_point
        return grad * ((codes >= 0) & (codes <= self.highest))

    def weight_gradient(self, layer, grad, x):
        return grad.T @ x

    def gradients(self, grad):
        found = {}
        for layer in reversed(self.model):
            if layer.type != "linear":
                break
            place, (x, w) = f"{layer.name}.y", self.operands[layer.name]
            grad = self.through_quantizer(place, grad) if place in self.unrounded else grad
            grad = grad * (self.unrounded.get(place, self.trace[place]) > 0) if layer.relu else grad
            found |= {f"{layer.name}.w": self.weight_gradient(layer, grad, x), f"{layer.name}.bias": grad.sum(0)}
            grad = grad @ w
        return found

    def descend(self, name, gradient):
        self.velocities[name] = F(self.sgd_momentum) * self.velocities.get(name, 0) + gradient
        self.state["tensors"][name] = self.state["tensors"][name] - F(self.learning_rate) * self.velocities[name]

    def step(self, x, labels):
        self.training = True
        error = self.forward(x) - labels
        for name, gradient in self.gradients(2 * error / F(error.size)).items():
            self.descend(name, gradient)
        return np.mean(error**2)

    def evaluate(self, x):
        self.training = False
        return self.forward(x)


class Training(Descending):
    def fit(self, stage):
        self.build(stage)
        starts = list(range(0, len(self.x) - self.batch + 1, self.batch)) * self.epochs
        steps = [
            (self.step(*(data[at : at + self.batch] for data in (self.x, self.labels))), self.trace) for at in starts
        ]
        return *zip(*steps, strict=True), np.mean((wide(self.evaluate(self.test_x)) - self.test_labels) ** 2)

    def file_size(self):
        """One byte a weight, and four for every other number."""
        sizes = (np.size(part) for place, item in self.convert().items() for part in item)
        return 4 * sum(sizes) - 3 * sum(self.tensor(layer, "w").size for layer in self.weighted)

    def run(self):
        *_, float_error = self.fit("float")
        losses, traces, error = self.fit("on")
        return {
            **staged("first", traces[:FIRST_STEPS], DESCRIBING),
            **{f"{layer.name}.zeroed": np.mean(self.operands[layer.name][1] == 0) for layer in self.weighted},
            "first/folded": 1,
            "loss": losses,
            "steps_positive": int(all(np.all(v > 0) for name, v in self.trace.items() if name.endswith("_scale"))),
            "error": error,
            "float_error": float_error,
            "size_ratio": self.file_size() / self.weights.nbytes,
        }


class Lifecycle(Descending):
    def one_pass(self, stage, x):
        return self.step(x, 0) if stage == "train" else self.evaluate(x)

    def freeze(self):
        self.state["frozen"] = True

    def disable(self, place):
        self.state["disabled"].add(place)

    def groups(self):
        tensors, ranges = self.state["tensors"], self.state["ranges"]
        return copy.deepcopy(
            {
                "observers": list(ranges.values()),
                "statistics": [values for name, values in tensors.items() if "running" in name],
                "weights": [values for name, values in tensors.items() if "running" not in name],
                **({"disabled_observer": [ranges.get("input.y")]} if self.disable_one else {}),
            }
        )

    def run(self):
        self.build("on")
        self.evaluate(self.x[0] / 2)  # a quantizer has no grid before it has seen data
        outputs, rows, switches, epoch = {"quantized_layers": len(self.state["weight_scales"])}, [], [], 0
        if self.disable_one:
            self.disable("input.y")
        for stage, batch in zip(self.stages, self.x, strict=True):
            if stage == "train":
                if epoch == self.freeze_before:
                    self.freeze()
                if epoch == self.reload_before:
                    self.reload()
                epoch += 1
            before = self.groups()
            self.one_pass(stage, batch)
            rows.append({group: int(not _equal(before[group], now)) for group, now in self.groups().items()})
            switches += [int("input.y" not in self.state["disabled"])] * (stage == "train")
        outputs |= {f"{group}_moved": [row[group] for row in rows] for group in rows[0]}
        outputs["disabled_observer_on"] = [*switches, int("input.y" not in self.state["disabled"])]
        outputs["integer_layers"] = sum(map(self.on_integers, self.weighted))
        saved = copy.deepcopy(self.state)  # evaluating may move it
        y, self.state = self.evaluate(self.x[0]), saved
        self.reload()
        return outputs | {"reload_changes_outputs": int(not np.array_equal(y, self.evaluate(self.x[0])))}


def _equal(first, second):
    return len(first) == len(second) and all(map(np.array_equal, first, second))


OPS = {"qat_parity": Parity, "qat_lifecycle": Lifecycle, "qat_training": Training, "export": Export}
