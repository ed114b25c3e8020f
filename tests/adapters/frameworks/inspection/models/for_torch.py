"""Write small TorchScript models to a folder. Runs in that framework's environment."""

import sys
import warnings
from pathlib import Path

import torch
from torch import nn
from torch.ao import quantization
from torch.ao.nn.quantized import FloatFunctional


class Zoo(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.again, self.dequant = (
            quantization.QuantStub(),
            quantization.QuantStub(),
            quantization.DeQuantStub(),
        )
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU())
        self.twice = nn.Conv2d(8, 8, 3, padding=(2, 1), dilation=(2, 1), groups=8)
        self.skip, self.gate, self.join, self.shift = (FloatFunctional() for _ in range(4))
        self.clamp, self.swish = nn.ReLU6(inplace=True), nn.Hardswish()
        self.mean, self.peak = nn.AvgPool2d(3, 2, 1, count_include_pad=False), nn.MaxPool2d(2)
        self.up, self.pool = nn.ConvTranspose2d(16, 16, 2), nn.AdaptiveAvgPool2d((5, 1))
        self.line, self.head = nn.Conv1d(16, 4, 3, padding=1), nn.Linear(5, 3)

    def forward(self, image):
        x = self.stem(self.quant(image))
        x = self.skip.add_relu(x, self.clamp(self.twice(self.twice(x))))
        x = self.gate.mul(x, self.swish(x))
        x = self.pool(self.up(self.join.cat([self.mean(x), self.peak(x)], 1)))
        x = self.again(torch.sin(self.dequant(self.shift.add_scalar(x, 0.3))))
        return self.dequant(self.head(self.line(x.flatten(2))))


class Functions(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.dequant, self.product = quantization.QuantStub(), quantization.DeQuantStub(), FloatFunctional()
        self.image = nn.Sequential(
            *(nn.BatchNorm2d(4), nn.Hardswish(), nn.Upsample(scale_factor=2), nn.LeakyReLU(0.2), nn.GroupNorm(2, 4)),
            *(nn.Upsample((9, 11), mode="bilinear"), nn.ELU(), nn.InstanceNorm2d(4, affine=True)),
            *(nn.AdaptiveAvgPool2d((4, 6)), nn.GELU(), nn.LayerNorm(6), nn.Unflatten(1, (2, 2)), nn.Conv3d(2, 3, 2)),
        )
        self.gates = nn.ModuleList([nn.Tanh(), nn.Sigmoid(), nn.Hardsigmoid()])

    def forward(self, x):
        x = self.image(self.quant(x)).mean(2)
        x = self.product.matmul(x, x.transpose(2, 3))
        return tuple(self.dequant(gate(x)) for gate in self.gates)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head = nn.LSTM(6, 4, 2, batch_first=True, bidirectional=True), nn.Linear(8, 3)

    def forward(self, x):
        return self.head(torch.tanh(self.lstm(x)[0]))


class Forked(nn.Module):
    def __init__(self):
        super().__init__()
        self.taken, self.skipped, self.aside = (nn.Linear(6, 3) for _ in range(3))

    def forward(self, x):
        return self.taken(x) if bool(x.sum() > 0) else self.skipped(x)

    @torch.jit.export
    def other(self, x):
        return self.aside(x)


class Rooted(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(6, 30)

    def forward(self, x):
        return self.head(x).sqrt()


@torch.no_grad()
def main(folder):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    torch.backends.quantized.engine = "qnnpack"  # FBGEMM would save other weights for the transposed convolution
    model, images = Zoo().eval(), 3 * torch.randn(8, 3, 16, 16)
    model.stem[1].running_mean += 0.5
    torch.jit.trace(model, images[:1], check_trace=False).save(folder / "zoo-float.pt")
    torch.save(model.state_dict(), folder / "weights.pt")
    quantization.fuse_modules(model, [["stem.0", "stem.1", "stem.2"]], inplace=True)
    seven_bits = quantization.MinMaxObserver.with_args(
        dtype=torch.qint8, qscheme=torch.per_tensor_symmetric, reduce_range=True
    )
    model.qconfig = quantization.QConfig(quantization.MinMaxObserver, seven_bits)
    quantization.prepare(model, inplace=True)(images)
    quantization.convert(model, inplace=True)
    torch.jit.trace(model, images[:1], check_trace=False).save(folder / "zoo-traced.pt")
    torch.jit.script(model).save(folder / "zoo-scripted.pt")
    functions, inputs = Functions().eval(), torch.randn(8, 4, 4, 4)
    functions.qconfig = quantization.QConfig(quantization.MinMaxObserver, seven_bits)
    torch.backends.quantized.engine = "fbgemm"  # QNNPACK has no convolution of three dimensions
    quantization.prepare(functions, inplace=True)(inputs)
    torch.jit.trace(quantization.convert(functions), inputs[:1], check_trace=False).save(folder / "functions.pt")
    torch.backends.quantized.engine = "qnnpack"
    dynamic = quantization.quantize_dynamic(Recurrent().eval())
    torch.jit.trace(dynamic, torch.randn(2, 5, 6), check_trace=False).save(folder / "dynamic.pt")
    torch.jit.script(quantization.quantize_dynamic(Forked().eval())).save(folder / "forked.pt")
    torch.jit.trace(quantization.quantize_dynamic(Rooted().eval()), torch.ones(2, 6)).save(folder / "nan.pt")
    table = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 3)).eval()
    qconfigs = {nn.Embedding: quantization.float_qparams_weight_only_qconfig}
    table = quantization.quantize_dynamic(table, qconfigs | {nn.Linear: quantization.default_dynamic_qconfig})
    torch.jit.trace(table, torch.zeros(2, dtype=torch.long)).save(folder / "table.pt")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
