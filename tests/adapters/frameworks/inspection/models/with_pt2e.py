"""Writes `.pt2` files, as PT2E's users make them, into the folder that is named."""

import copy
import sys

import torch
from torch import nn
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86


class Convolutional(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True))
        self.branch, self.spiky = nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.Conv2d(8, 8, 1)
        self.pool, self.average, self.fc = nn.MaxPool2d(2), nn.AdaptiveAvgPool2d(2), nn.Linear(32, 4)
        with torch.no_grad():  # one channel that nothing reads makes this layer's grid too coarse for the others
            self.spiky.bias[0], self.fc.weight[:, :4] = 40, 0

    def forward(self, x):
        x = self.stem(x)
        x = self.spiky(self.pool(torch.relu(x + self.branch(x))))
        return self.fc(torch.flatten(self.average(x), 1))


class Attending(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.norm = nn.Embedding(50, 16), nn.LayerNorm(16)
        self.qkv, self.out = nn.Linear(16, 48), nn.Linear(16, 16)

    def forward(self, tokens):
        x = self.embedding(tokens)
        q, k, v = self.qkv(self.norm(x)).chunk(3, -1)
        later = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu(1)
        scores = (q @ k.transpose(1, 2) / 4).masked_fill(later, float("-inf"))
        return x + nn.functional.gelu(self.out(scores.softmax(-1) @ v))


class Halved(nn.Module):
    """A quantizer that can be checked, and weights that are dequantized to float16."""

    def __init__(self):
        super().__init__()
        self.register_buffer("w", torch.randint(-9, 9, (4, 8), dtype=torch.int8))

    def forward(self, x):
        ops, grid = torch.ops.quantized_decomposed, (0.1, 0, -128, 127, torch.int8)
        w = ops.dequantize_per_tensor(self.w, *grid, out_dtype=torch.float16)
        return ops.quantize_per_tensor(x, *grid), nn.functional.linear(x.half(), w)


def write(name, model, x, free, **config):
    def export(module):
        return torch.export.export(module, (x,), dynamic_shapes=[{free: torch.export.Dim.AUTO}])

    program = export(model.eval())
    torch.export.save(program, f"{sys.argv[1]}/{name}-float.pt2")
    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config(**config))
    prepared = prepare_pt2e(copy.deepcopy(program.module()), quantizer)
    prepared(x)
    torch.export.save(export(convert_pt2e(prepared)), f"{sys.argv[1]}/{name}.pt2")


torch.manual_seed(0)
write("cnn", Convolutional(), torch.randn(16, 3, 8, 8), 0)
write("attention", Attending(), torch.randint(50, (2, 9)), 1, is_dynamic=True)
torch.export.save(torch.export.export(Halved(), (torch.randn(2, 8),)), f"{sys.argv[1]}/halved.pt2")
