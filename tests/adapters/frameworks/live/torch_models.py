"""Small torch models, and the ways of quantizing them."""

import copy

import torch
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn.quantized import FloatFunctional

ENGINES = ["x86", "fbgemm", "onednn", "qnnpack"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        # Not in the order that they run.
        self.conv2, self.conv1 = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 3, padding=1, bias=False)
        self.bn1, self.bn2, self.relu = nn.BatchNorm2d(8), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.skip = FloatFunctional()

    def forward(self, x):
        return self.skip.add_relu(self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x))))), x)


class Net(nn.Module):
    FUSIONS = (["block.conv1", "block.bn1", "block.relu"], ["block.conv2", "block.bn2"])

    def __init__(self):
        super().__init__()
        self.quant, self.conv, self.block = tq.QuantStub(), nn.Conv2d(3, 8, 3), Block()
        self.up, self.fc, self.dequant = nn.ConvTranspose2d(8, 8, 3), nn.Linear(8 * 8 * 8, 10), tq.DeQuantStub()

    def forward(self, x):
        return self.dequant(self.fc(self.up(self.block(self.conv(self.quant(x)))).flatten(1)))


class Functionals(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant = tq.QuantStub(), tq.DeQuantStub()
        for name in ("cat", "add", "mul", "add_relu", "add_scalar", "mul_scalar"):
            self.add_module(name, FloatFunctional())

    def forward(self, x):
        x = self.quant(x)
        y = self.cat.cat([x, x.flip(2)], 1)
        z = self.add_relu.add_relu(self.mul.mul(self.add.add(y, y.flip(3)), y), y)
        return self.dequant(self.mul_scalar.mul_scalar(self.add_scalar.add_scalar(z, -0.7), 1.5))


class Recurrent(nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.lstm = nn.LSTM(8, 8, **options)
        self.fc = nn.Linear(8 * (1 + self.lstm.bidirectional), 4)

    def forward(self, x):
        return self.fc(self.lstm(x)[0])


def seeded(build, *args, **options):
    """With batch norms that are far from the identity, and from each other."""
    torch.manual_seed(0)
    model = build(*args, **options).eval()
    for norm in (module for module in model.modules() if isinstance(module, nn.BatchNorm2d)):
        norm.weight.data.uniform_(1, 3)
        norm.running_var.uniform_(0.3, 1)
        norm.running_mean.normal_(0, 0.1)
    return model


def batches(count=3, shape=(4, 3, 8, 8)):
    generator = torch.Generator().manual_seed(1)
    return [torch.randn(shape, generator=generator) for _ in range(count)]


def qconfig(engine, *, qat=False):
    """Activations keep to 7 bits, so that no engine saturates and the figures hold on any CPU."""
    torch.backends.quantized.engine = engine
    if qat:
        return tq.get_default_qat_qconfig("x86")
    return tq.QConfig(tq.MinMaxObserver.with_args(quant_min=0, quant_max=127), tq.default_weight_observer)


def fused(model):
    return tq.fuse_modules(model, list(getattr(model, "FUSIONS", ()))) if hasattr(model, "FUSIONS") else model


def observed(model, data):
    for batch in data:
        model(batch)
    return model


def converted(model, data, engine="x86"):
    model = copy.deepcopy(fused(model))
    model.qconfig = qconfig(engine)
    return tq.convert(observed(tq.prepare(model), data))


def trained(model, data):
    """Calibrated, with the batch norms as they were, and left in training mode with its observers on."""
    model = tq.fuse_modules_qat(copy.deepcopy(model).train(), list(model.FUSIONS))
    model.qconfig = qconfig("x86", qat=True)
    model.up.qconfig = tq.default_qat_qconfig  # it has no weight scales by channel
    return observed(tq.prepare_qat(model).eval(), [torch.cat(data)]).train()


def dynamic(model, engine="x86"):
    torch.backends.quantized.engine = engine
    return tq.quantize_dynamic(model, {nn.Linear, nn.LSTM, nn.GRU, nn.LSTMCell})


def spoil_weights(layer):
    """Make the weights of a converted layer positive, which also drives later layers out of their range."""
    weight = layer.weight()
    wrong = torch.quantize_per_tensor(weight.dequantize().abs(), weight.q_scale(), weight.q_zero_point(), weight.dtype)
    layer.set_weight_bias(wrong, layer.bias())
