"""Paddle's QAT, PTQ and ImperativeQuantAware."""

import copy

import numpy as np
import paddle
import pytest
from checks import assert_blamed, assert_figures, assert_sound, attributes, then_failing
from paddle import nn
from paddle.quantization import PTQ, QAT, ImperativeQuantAware, QuantConfig
from paddle.quantization.imperative.fuse_utils import fuse_layers
from paddle.quantization.observers import AbsmaxObserver
from paddle.quantization.quanters import FakeQuanterWithAbsMaxObserver

from qconform import live

DATA = list(np.random.default_rng(0).normal(size=(3, 4, 3, 6, 6)).astype(np.float32))


class Net(nn.Layer):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2D(3, 8, 3)
        self.block = nn.Sequential(nn.Conv2D(8, 8, 3, padding=1), nn.BatchNorm2D(8), nn.ReLU())
        self.add, self.up, self.fc = nn.quant.add(), nn.Conv2DTranspose(8, 2, 2), nn.Linear(50, 10)

    def forward(self, x):
        x = self.conv(x)
        return self.fc(self.up(self.add(self.block(x), x)).flatten(1))


@pytest.fixture
def model():
    paddle.seed(0)
    net = Net()
    net.block[1].weight.set_value(np.linspace(0.5, 2, 8, dtype=np.float32))
    net.eval()
    return net


def calibrated(model, steps=1):
    """The batch norms keep their statistics."""
    model.train()
    for layer in model.sublayers():
        if isinstance(layer, nn.BatchNorm2D):
            layer.eval()
    for _ in range(steps):
        model(paddle.to_tensor(np.concatenate(DATA)))
    model.train()
    return model


def fresh_qat(model):
    quanter, model = FakeQuanterWithAbsMaxObserver(moving_rate=0.1), copy.deepcopy(model)
    model.train()
    config = QuantConfig(None, None)
    config.add_type_config([nn.Conv2D, nn.Linear, nn.ReLU], quanter, quanter)
    return QAT(config).quantize(model)


def qat(model):
    return calibrated(fresh_qat(model), 4)


def ptq(model):
    config = QuantConfig(None, None)
    config.add_type_config([nn.Conv2D, nn.Linear], AbsmaxObserver(), AbsmaxObserver())
    workflow = PTQ(config)
    return workflow.convert(calibrated(workflow.quantize(model)))


def imperative(model, **options):
    model = copy.deepcopy(model)
    options = options or {"weight_quantize_type": "channel_wise_abs_max", "moving_rate": 0.1}
    return calibrated(ImperativeQuantAware(**options).quantize(model), 4)


each_workflow = pytest.mark.parametrize("quantize", [qat, ptq, imperative])


@pytest.mark.parametrize(
    ("quantize", "weights", "layers"),
    [
        (qat, "conv block.0 fc", "conv block.0 block.2 fc"),
        (ptq, "conv block.0 fc", "conv block.0 fc"),
        (imperative, "conv block.0 up fc", "conv block.0 add up fc"),
    ],
)
def test_every_quantized_layer_is_compared(model, quantize, weights, layers):
    quantized = quantize(model)
    result = live.compare_weights(model, quantized)
    assert_sound(result, " ".join(f"{name}.weight" for name in weights.split()))
    assert {row.clipped for row in result.rows} == {0}
    assert_sound(live.compare_shadow(model, quantized, DATA), layers)
    assert_sound(live.compare_shadow(model, quantized, DATA, layers="block"), "block")
    result = live.compare_activations(model, quantized, DATA)
    assert_sound(result, "conv block.0 block.1 block.2 add up fc (model)")
    quantized.eval()
    everything = paddle.to_tensor(np.concatenate(DATA))
    assert_figures(result["(model)"], model(everything).numpy(), quantized(everything).numpy())


def test_the_float_model_need_not_be_fused(model):
    quantized = ptq(fuse_layers(model, [["block.0", "block.1"]]))
    for result in (live.compare_weights(model, quantized), live.compare_shadow(model, quantized, DATA)):
        assert result["block.0"].float_layers == ("block.0", "block.1")
        assert not result.suspects(), str(result)


@each_workflow
def test_a_fault_is_blamed_on_its_layer_alone(model, quantize):
    quantized = quantize(model)
    weight = quantized.block[0].parameters()[0]
    weight.set_value(weight.abs())
    assert_blamed(live.compare_shadow(model, quantized, DATA), "block.0")
    assert_blamed(live.compare_weights(model, quantized), "block.0.weight")


@each_workflow
def test_the_clipped_share_is_that_of_the_input(model, quantize):
    wide, threshold = DATA[0] * 3, np.abs(DATA).max()
    share = live.compare_shadow(model, quantize(model), [wide])["conv"].clipped
    assert share == pytest.approx(np.mean(np.abs(wide) > threshold), abs=0.01)
    assert share > 0.1


def learned(model):
    types = {"weight_quantize_type": "channel_wise_lsq_weight", "activation_quantize_type": "lsq_act"}
    return imperative(model, quantizable_layer_type=["Conv2D", "Linear"], **types)


@pytest.mark.parametrize("quantize", [qat, ptq, imperative, learned])
def test_the_models_are_left_as_they_were(model, quantize):
    def state():
        layers = [layer for network in (model, quantized) for layer in network.sublayers(include_self=True)]
        return attributes(layers), [
            tensor.tolist() for network in (model, quantized) for tensor in network.parameters()
        ]

    quantized = quantize(model)
    model.train()
    quantized.conv.register_forward_post_hook(lambda *_: None)
    before, wild = state(), [batch * 9 for batch in DATA]
    live.compare_weights(model, quantized)
    for compare in (live.compare_activations, live.compare_shadow):
        once, twice = (compare(model, quantized, wild[:1] * count)["fc"].sqnr for count in (1, 2))
        assert once == pytest.approx(twice)  # so no quantizer learned from the first
        with pytest.raises(OSError, match="the loader broke"):
            compare(model, quantized, then_failing(wild[:1]))
        with pytest.raises(ValueError, match="InvalidArgument"):
            compare(model, quantized, [np.ones((1, 3, 7, 7))])
    assert state() == before


def test_bad_input(model):
    with pytest.raises(ValueError, match="no quantized layer"):
        live.compare_weights(model, PTQ(QuantConfig(AbsmaxObserver(), AbsmaxObserver())).quantize(model))
    with pytest.raises(ValueError, match="have seen no data"):
        live.compare_weights(model, fresh_qat(model))
    with pytest.raises(ValueError, match="a static graph hides its layers"):
        live.compare_weights(model, paddle.jit.to_static(qat(model), full_graph=True))
