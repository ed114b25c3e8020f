"""Keras models and their quantized forms from tfmot."""

import importlib

import numpy as np
import pytest
import tensorflow_model_optimization as tfmot
import tf_keras as keras
from checks import assert_blamed, assert_figures, assert_sound, attributes, then_failing
from tf_keras import layers

from qconform import live

DATA = list(np.random.default_rng(0).normal(size=(3, 4, 6, 6, 3)).astype(np.float32))
WEIGHTS = "conv.kernel depthwise.depthwise_kernel up.kernel fc.kernel"


@pytest.fixture(scope="module")
def pair():
    keras.utils.set_random_seed(0)
    given = keras.Input((6, 6, 3))
    x = layers.Conv2D(8, 3, name="conv")(given)
    x = layers.ReLU(name="relu")(layers.BatchNormalization(momentum=1.0, name="bn")(x))
    y = layers.DepthwiseConv2D(3, padding="same", name="depthwise")(x)
    y = layers.Concatenate(name="cat")([layers.Add(name="add")([x, y]), x])
    y = layers.Flatten(name="flat")(layers.Conv2DTranspose(2, 2, name="up")(y))
    model = keras.Model(given, layers.Dense(10, name="fc")(y))
    quantized = tfmot.quantization.keras.quantize_model(model)
    quantized(np.concatenate(DATA), training=True)
    # A moving average takes thousands of steps to leave (-6, 6).
    for variable in quantized.weights:
        if "activation_m" in variable.name or "output_m" in variable.name:
            variable.assign(variable / 2)
    return model, quantized


def test_every_quantized_layer_is_compared(pair):
    result = live.compare_weights(*pair)
    assert_sound(result, WEIGHTS)
    assert {row.clipped for row in result.rows} == {0}
    assert_sound(live.compare_shadow(*pair, DATA), "quantize_layer conv relu depthwise add cat up fc")
    result = live.compare_activations(*pair, DATA)
    assert_sound(result, "quantize_layer conv bn relu depthwise add cat up flat fc (model)")
    assert_figures(result["(model)"], *(network(np.concatenate(DATA)) for network in pair))
    wide = DATA[0] * 3
    share = live.compare_shadow(*pair, [wide])["quantize_layer"].clipped
    assert share == pytest.approx(np.mean((wide > np.max(DATA)) | (wide < np.min(DATA))), abs=0.01)


@pytest.mark.parametrize("name", ["conv", "depthwise", "up"])
def test_a_fault_is_blamed_on_its_layer_alone(pair, name):
    [kernel] = [weight for weight in pair[1].get_layer(f"quant_{name}").weights if weight.name.endswith("kernel:0")]
    before = kernel.numpy()
    kernel.assign(np.abs(before))
    try:
        assert_blamed(live.compare_shadow(*pair, DATA), name)
        assert [row.layer for row in live.compare_weights(*pair).suspects()] == [name]
    finally:
        kernel.assign(before)


def test_the_models_are_left_as_they_were(pair):
    def state():
        found = [layer for network in pair for layer in network._flatten_layers()]
        return attributes(found), [weight.tolist() for network in pair for weight in network.get_weights()]

    before, wild = state(), [DATA[0] * 9]
    live.compare_weights(*pair)
    for compare in (live.compare_activations, live.compare_shadow):
        compare(*pair, wild)
        with pytest.raises(OSError, match="the loader broke"):
            compare(*pair, then_failing(wild))
        with pytest.raises(ValueError, match="incompatible"):
            compare(*pair, [np.ones((1, 7, 7, 3))])
    assert state() == before


def test_a_nested_and_partly_quantized_model_with_state():
    keras.utils.set_random_seed(0)
    annotate, data = tfmot.quantization.keras.quantize_annotate_layer, [batch[:, 0] for batch in DATA]
    inner = keras.Sequential(
        [keras.Input((6, 3)), annotate(layers.Dense(8, name="a")), layers.Dense(8, name="b")], "inner"
    )
    network, rnn = tfmot.quantization.keras.quantize_apply(inner), layers.SimpleRNN(4, stateful=True, name="rnn")
    network(np.concatenate(data), training=True)
    model, quantized = (keras.Sequential([keras.Input((6, 3), 4), first, rnn]) for first in (inner, network))
    result = live.compare_shadow(model, quantized, data)
    assert [row.layer.rstrip("_0123456789") for row in result.rows] == ["inner.quantize_layer", "inner.a"], str(result)
    assert result.notes == ("Left in float: inner.b, rnn.",)
    assert_sound(live.compare_shadow(model, quantized, data, layers="inner"), "inner")
    assert not rnn.states[0].numpy().any()


def test_two_inputs_and_a_layer_that_tfmot_splits():
    keras.utils.set_random_seed(0)
    a, b = keras.Input((6, 6, 3), name="a"), keras.Input((6, 6, 3), name="b")
    x = layers.SeparableConv2D(4, 3, name="separable")(layers.Add(name="add")([a, b]))
    model = keras.Model([a, b], layers.Dense(2, "softmax", name="fc")(x))
    quantized = tfmot.quantization.keras.quantize_model(model)
    quantized(DATA[:2], training=True)
    result = live.compare_shadow(model, quantized, [DATA[:2], {"a": DATA[0], "b": DATA[1]}])
    assert [row.layer for row in result.rows][2:] == ["add", "fc"], str(result)
    assert not result.suspects(), str(result)
    assert (len(result.unmatched), result.unmatched[-1].layer) == (3, "separable")


def test_bad_input(pair):
    model, quantized = pair
    with pytest.raises(ValueError, match="no quantized layer"):
        live.compare_weights(model, keras.models.clone_model(model))
    with pytest.raises(ValueError, match="leave out any labels"):
        live.compare_shadow(model, quantized, [(DATA[0], np.zeros(4))])
    with pytest.raises(ValueError, match="not those of Keras 3"):
        live.compare_weights(importlib.import_module("keras").Sequential(), quantized)
    small = keras.Sequential([keras.Input(3), layers.Dense(2)])
    with pytest.raises(ValueError, match="have seen no data"):
        live.compare_weights(small, tfmot.quantization.keras.quantize_model(small))
