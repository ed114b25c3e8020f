"""MegEngine's QAT and int8 modules."""

import megengine
import numpy as np
import pytest
from checks import assert_blamed, assert_figures, assert_sound, attributes, then_failing
from megengine import module as nn
from megengine import quantization
from megengine.quantization.quantize import (
    disable_fake_quant,
    enable_fake_quant,
    enable_observer,
    quantize,
    quantize_qat,
)

from qconform import live

DATA = list(np.random.default_rng(0).normal(size=(3, 4, 3, 6, 6)).astype(np.float32))
LAYERS = "quant conv block.0 block.1 add mul cat up fc"


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.quant, self.conv = nn.QuantStub(), nn.Conv2d(3, 8, 3)
        self.block = nn.Sequential(nn.ConvBnRelu2d(8, 8, 3, padding=1, groups=2), nn.ConvBn2d(8, 8, 1))
        self.add, self.mul, self.cat = nn.Elemwise("fuse_add_relu"), nn.Elemwise("mul"), nn.Concat()
        self.up, self.fc, self.dequant = nn.ConvTranspose2d(16, 2, 2, bias=False), nn.Linear(50, 10), nn.DequantStub()

    def forward(self, x):
        x = self.conv(self.quant(x))
        y = self.cat([self.mul(self.add(self.block(x), x), x), x], axis=1)
        return self.dequant(self.fc(self.up(y).reshape(-1, 50)))


@pytest.fixture
def model():
    megengine.random.seed(0)
    net = Net()
    for fused in net.block:
        fused.bn.weight[...] = np.linspace(0.5, 2, 8, dtype=np.float32).reshape(1, 8, 1, 1)
    net.eval()
    return net


def qat(model, qconfig=quantization.min_max_fakequant_qconfig):
    """Calibrated with the batch norms as they were, and left in training mode."""
    network = quantize_qat(model, inplace=False, qconfig=qconfig)
    network.eval()
    enable_observer(network)
    disable_fake_quant(network)
    network(megengine.Tensor(np.concatenate(DATA)))
    enable_fake_quant(network)
    network.train()
    return network


def int8(model):
    network = qat(model)
    network.eval()
    return quantize(network)


def synchronized(model):
    """Its observers go on when they are disabled."""
    return qat(model, quantization.sync_ema_fakequant_qconfig)


each_workflow = pytest.mark.parametrize("workflow", [qat, int8])


@each_workflow
def test_every_quantized_layer_is_compared(model, workflow):
    quantized = workflow(model)
    result = live.compare_weights(model, quantized)
    assert_sound(result, "conv.weight block.0.weight block.1.weight up.weight fc.weight")
    assert {row.clipped for row in result.rows} == {0}
    assert_sound(live.compare_shadow(model, quantized, DATA), LAYERS)
    assert_sound(live.compare_shadow(model, quantized, DATA, layers=nn.Sequential), "block")
    result = live.compare_activations(model, quantized, DATA)
    assert_sound(result, f"{LAYERS} (model)")
    quantized.eval()
    outputs = [
        np.concatenate([network(megengine.Tensor(batch)).numpy() for batch in DATA]) for network in (model, quantized)
    ]
    assert_figures(result["(model)"], *outputs)
    wide = DATA[0] * 3
    share = live.compare_shadow(model, quantized, [wide])["quant"].clipped
    assert share == pytest.approx(np.mean(np.abs(wide) > np.abs(DATA).max()), abs=0.01)


@each_workflow
def test_a_fault_is_blamed_on_its_layer_alone(model, workflow):
    quantized = workflow(model)
    quantized.conv.weight = megengine.Parameter(quantized.conv.weight.numpy()[::-1].copy())
    assert_blamed(live.compare_shadow(model, quantized, DATA), "conv")
    assert_blamed(live.compare_weights(model, quantized), "conv.weight")
    quantized = workflow(model)
    quantized.add.register_forward_hook(lambda _, given, y: y[:, ::-1])
    assert_blamed(live.compare_shadow(model, quantized, DATA), "add")


@pytest.mark.parametrize("workflow", [qat, int8, synchronized])
def test_the_models_are_left_as_they_were(model, workflow):
    def state():
        values = [tensor.numpy().tolist() for network in (model, quantized) for tensor in network.tensors()]
        return attributes([*model.modules(), *quantized.modules()]), values

    quantized = workflow(model)
    model.train()
    before, wild = state(), [DATA[0] * 9]
    live.compare_weights(model, quantized)
    for compare in (live.compare_activations, live.compare_shadow):
        once, twice = (compare(model, quantized, wild * count)["fc"].sqnr for count in (1, 2))
        assert once == pytest.approx(twice)  # so no observer learned from the first
        with pytest.raises(OSError, match="the loader broke"):
            compare(model, quantized, then_failing(wild))
    hook = quantized.up.register_forward_hook(lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        live.compare_shadow(model, quantized, wild)
    hook.remove()
    assert state() == before


def test_bad_input(model):
    with pytest.raises(ValueError, match="put a lone layer in a Sequential"):
        live.compare_weights(model.conv, quantize_qat(model.conv, inplace=False))
    with pytest.raises(ValueError, match="have seen no data"):
        live.compare_weights(model, quantize_qat(model, inplace=False))
