"""Eager torch models: matching, blame, bad input, and leaving them alone."""

import copy
import gc
import tracemalloc

import numpy as np
import pytest
import torch
from checks import assert_blamed, assert_figures, assert_sound, attributes, then_failing
from torch import nn
from torch.ao import quantization as tq
from torch_models import (
    ENGINES,
    Functionals,
    Net,
    Recurrent,
    batches,
    converted,
    dynamic,
    fused,
    observed,
    qconfig,
    seeded,
    spoil_weights,
    trained,
)

from qconform import live

DATA = batches()
LAYERS = "quant conv block.conv1 block.conv2 block.skip up fc"
each_workflow = pytest.mark.parametrize("quantize", [converted, trained])


@each_workflow
def test_the_float_model_need_not_be_fused(quantize):
    model = seeded(Net)
    quantized = quantize(model, DATA)
    weights = live.compare_weights(model, quantized)
    up = "up.weight" if quantize is converted else ""  # QAT quantizes only the output of a transposed conv
    assert_sound(weights, f"conv.weight block.conv2.weight block.conv1.weight {up} fc.weight")
    assert weights["block.conv2"].float_layers == ("block.conv2", "block.bn2")
    assert [row.sqnr for row in weights.rows] == pytest.approx(
        [row.sqnr for row in live.compare_weights(fused(model), quantized).rows], abs=0.01
    )
    for compare, names in ((live.compare_activations, f"{LAYERS} (model)"), (live.compare_shadow, LAYERS)):
        result = compare(model, quantized, DATA)
        assert_sound(result, names)
        assert result["block.conv1"].float_layers == ("block.conv1", "block.bn1", "block.relu")
        expected = [row.sqnr for row in compare(fused(model), quantized, DATA).rows]
        assert [row.sqnr for row in result.rows] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("name", ["conv", "block.conv1", "block.conv2", "up", "fc"])
def test_wrong_weights_are_blamed_on_their_layer_alone(name, engine):
    model = seeded(Net)
    quantized = converted(model, DATA, engine)
    spoil_weights(quantized.get_submodule(name))
    assert_blamed(live.compare_shadow(model, quantized, DATA), name)
    assert_blamed(live.compare_weights(model, quantized), f"{name}.weight")
    assert live.compare_activations(model, quantized, DATA)["(model)"].sqnr < 20


def test_a_layer_that_a_fault_drives_out_of_range_is_not_blamed():
    model = seeded(Net)
    quantized = converted(model, DATA)
    spoil_weights(quantized.block.conv2)
    result = live.compare_shadow(model, quantized, DATA)
    assert [row.name for row in result.rows if row.sqnr < 20] != ["block.conv2"]
    assert_blamed(result, "block.conv2")
    assert_blamed(live.compare_shadow(model, quantized, DATA, layers=["conv", "block", "up"]), "block")


@pytest.mark.parametrize("factor", [0.1, 30])
@pytest.mark.parametrize("name", ["quant", "conv", "block.skip"])
@each_workflow
def test_a_wrong_range_is_blamed_on_its_layer_alone(quantize, name, factor):
    model = seeded(Net)
    quantized = quantize(model, DATA)
    layer = quantized.get_submodule(name)
    if quantize is converted:
        layer.scale *= factor
    else:
        layer.activation_post_process.activation_post_process.min_val *= factor
        layer.activation_post_process.activation_post_process.max_val *= factor
    result = live.compare_shadow(model, quantized, DATA)
    assert_blamed(result, name)
    assert (result[name].clipped > 0.1) == (factor < 1)


def test_the_clipped_share_is_counted():
    model = nn.Sequential(tq.QuantStub(), tq.DeQuantStub())
    quantized = converted(model, [torch.tensor([0.0, 127.0])])
    values = torch.tensor([-1, -0.4, 100, 255.4, 256, 300, 0, 0])
    assert live.compare_shadow(model, quantized, [values])["0"].clipped == 3 / 8


def test_functionals_and_recurrent_layers():
    model = seeded(Functionals)
    result = live.compare_shadow(model, converted(model, DATA), DATA)
    assert_sound(result, "quant cat add mul add_relu add_scalar mul_scalar")
    assert result["add_scalar"].kind == "QFunctional.add_scalar"
    model = seeded(Recurrent)
    result = live.compare_shadow(model, dynamic(model), batches(shape=(5, 2, 8)))
    assert_sound(result, "lstm[0] lstm[1][0] lstm[1][1] fc")
    assert result["fc"].clipped is None


def test_a_statically_quantized_lstm():
    model, data = seeded(lambda: nn.Sequential(tq.QuantStub(), nn.LSTM(8, 8))), batches(shape=(2, 2, 8))
    quantized = converted(model, data)
    assert_sound(live.compare_weights(model, quantized), "1.weight_ih_l0 1.weight_hh_l0")
    assert_sound(live.compare_shadow(model, quantized, data), "0 1[0] 1[1][0] 1[1][1]")


def test_other_layers_with_weights():
    model = seeded(lambda: nn.ModuleDict({"gru": nn.GRU(4, 4), "cell": nn.LSTMCell(4, 4), "words": nn.Embedding(9, 8)}))
    quantized = tq.quantize_dynamic(dynamic(model), {"words": tq.float_qparams_weight_only_qconfig})
    names = "gru.weight_ih_l0 gru.weight_hh_l0 cell.weight_ih cell.weight_hh words.weight"
    result = live.compare_weights(model, quantized)
    assert_sound(result, names)
    assert {row.clipped for row in result.rows} == {0}
    model = seeded(Recurrent)
    halved = live.compare_weights(model, tq.quantize_dynamic(model, dtype=torch.float16))
    assert [row.sqnr > 60 for row in halved.rows] == [True] * 3, str(halved)


@pytest.mark.parametrize(
    ("wrap", "names"),
    [
        (tq.QuantWrapper, "quant module.0 module.1 module.2"),
        (lambda model: nn.Sequential(tq.QuantStub(), model, tq.DeQuantStub()), "0 1.0 1.1 1.2"),
        (lambda model: nn.Sequential(tq.QuantStub(), *model, tq.DeQuantStub()), "0 1 2 3"),
    ],
)
def test_stubs_that_only_the_quantized_model_has(wrap, names):
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 3, 1), nn.Conv2d(3, 3, 1), nn.ReLU(inplace=True)))
    result = live.compare_activations(model, converted(wrap(model), DATA), DATA)
    assert_sound(result, f"{names} (model)")
    assert [row.float_layers for row in result.rows[1:4]] == [("0",), ("1",), ("2",)]


def test_a_wrapper_in_the_middle_of_the_model():
    model = seeded(lambda: nn.Sequential(nn.Tanh(), nn.Conv2d(3, 4, 1)))
    quantized = copy.deepcopy(model)
    quantized[1].qconfig = qconfig("x86")
    quantized = tq.convert(observed(tq.prepare(tq.add_quant_dequant(quantized)), DATA))
    assert_sound(live.compare_activations(model, quantized, DATA), "0 1.quant 1.module (model)")
    assert_sound(live.compare_shadow(model, quantized, DATA, layers=["1", "1.module"]), "1.module 1")


def test_a_partly_quantized_model_and_what_has_no_original():
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), nn.Sequential(nn.Linear(8, 8)), nn.Linear(8, 8)))
    quantized, data = tq.quantize_dynamic(model, {"1.0"}), batches(shape=(4, 8))
    result = live.compare_shadow(model, quantized, data)
    assert_sound(result, "1.0")
    assert result.notes == ("Left in float: 0, 2.",)
    assert live.compare_activations(model, quantized, data)["0"].sqnr == np.inf

    quantized.add_module("extra", dynamic(nn.Sequential(nn.Linear(8, 8)))[0])
    model.add_module("other", nn.ReLU())
    for result in (live.compare_weights(model, quantized), live.compare_activations(model, quantized, data)):
        assert [entry.layer for entry in result.unmatched] == ["extra", "other"]
    model[1][0] = nn.Linear(8, 3)
    with pytest.raises(ValueError, match=r"shape \[8, 8], and in the float model \[3, 8]"):
        live.compare_weights(model, quantized)


def state(*models):
    modules = [module for model in models for module in model.modules()]
    tensors = [tensor for model in models for tensor in (*model.parameters(), *model.buffers())]
    return attributes(modules), [(tensor.tolist(), tensor._version, tensor.grad) for tensor in tensors]


@each_workflow
def test_the_models_are_left_as_they_were(quantize):
    model = seeded(Net)
    quantized, heard = quantize(model, DATA), []
    model.train().block.bn2.eval()
    quantized.conv.register_forward_hook(lambda *_: heard.append(1))
    before, wild = state(model, quantized), [batch * 9 for batch in DATA]
    live.compare_weights(model, quantized)
    for compare in (live.compare_activations, live.compare_shadow):
        assert compare(model, quantized, wild)["quant"].clipped > 0.1  # so the observers did not follow
        with pytest.raises(OSError, match="the loader broke"):
            compare(model, quantized, then_failing(wild))
        with pytest.raises(RuntimeError, match="shapes"):
            compare(model, quantized, [torch.ones(2, 3, 9, 9)])
    assert state(model, quantized) == before
    assert heard
    assert torch.is_grad_enabled()


def test_the_batches_are_left_as_they_were():
    model = seeded(lambda: nn.Sequential(nn.LeakyReLU(0.5, inplace=True), nn.Linear(8, 8)))
    [batch] = batches(1, (4, 8))
    before = batch.clone()
    assert_sound(live.compare_activations(model, dynamic(model), batch), "0 1 (model)")
    assert torch.equal(batch, before)


def test_batches_of_every_form():
    model = seeded(Net)
    quantized = converted(model, DATA)
    forms = [DATA[0], (DATA[1],), {"x": DATA[2]}, [DATA[0].double().numpy()]]
    with torch.no_grad():
        outputs = [network(torch.cat([*DATA, DATA[0]])) for network in (model, quantized)]
    assert_figures(live.compare_activations(model, quantized, iter(forms))["(model)"], *outputs)


def test_an_exception_of_the_loader_passes_through():
    class Loader:
        def __iter__(self):
            raise TypeError("its own")

    model = seeded(Net)
    with pytest.raises(TypeError, match="its own"):
        live.compare_activations(model, converted(model, DATA), Loader())


def test_memory_does_not_grow_with_the_batches():
    model = seeded(lambda: nn.Sequential(nn.Linear(64, 64)))
    quantized, counts = dynamic(model), []

    def stream():
        for number in range(31):
            if number in (5, 30):
                tensors = sum(type(thing) is torch.Tensor for thing in gc.get_objects())
                counts.append((tensors, tracemalloc.get_traced_memory()[0]))
            yield torch.randn(256, 64)

    gc.disable()  # nor may it wait for the collector
    tracemalloc.start()
    try:
        live.compare_shadow(model, quantized, stream())
    finally:
        tracemalloc.stop()
        gc.enable()
    assert counts[1][0] == counts[0][0]
    assert counts[1][1] - counts[0][1] < 256 * 64 * 4


def test_torchao():
    from torchao.quantization import Int8WeightOnlyConfig, quantize_

    model = seeded(lambda: nn.Sequential(nn.Linear(32, 32), nn.ReLU(), nn.Linear(32, 8)))
    quantize_(quantized := copy.deepcopy(model), Int8WeightOnlyConfig())
    assert_sound(live.compare_weights(model, quantized), "0.weight 2.weight")
    assert_sound(live.compare_shadow(model, quantized, batches(shape=(4, 32))), "0 2")


def test_bad_input():
    model = seeded(Net)
    quantized = converted(model, DATA)
    prepared = copy.deepcopy(model)
    prepared.qconfig = qconfig("x86")
    switched_off = trained(model, DATA).apply(tq.disable_fake_quant)
    for message, arguments, layers in [
        ("no quantized layer; pass what convert", (model, copy.deepcopy(model), DATA), None),
        ("no quantized layer", (model, observed(tq.prepare(prepared), DATA), DATA), None),
        ("no quantized layer", (model, switched_off, DATA), None),
        ("have seen no data", (model, tq.prepare_qat(_for_qat(model)), DATA), None),
        ("from before fusing", (fused(model), dynamic(model), DATA), None),
        ("swap them", (quantized, model, DATA), None),
        ("the same model", (quantized, quantized, DATA), None),
        ("float model has quantized layers too", (trained(model, DATA), quantized, DATA), None),
        ("qconform inspect", (model, torch.jit.trace(quantized, DATA[0]), DATA), None),
        ("did you mean 'block.conv1'", (model, quantized, DATA), ["block.conv_1"]),
        ("has no GRU", (model, quantized, DATA), [nn.GRU]),
        ("give the layer's name", (model, quantized, DATA), [model.fc]),
        ("is empty", (model, quantized, DATA), []),
        ("there are none", (model, quantized, iter([])), None),
        ("leave out any labels", (model, quantized, [[DATA[0], torch.zeros(4)]]), None),
        ("holds no tensor", (model, quantized, ["cat.png"]), None),
    ]:
        with pytest.raises(ValueError, match=message):
            live.compare_shadow(*arguments, layers=layers)
    # With fake quantization off, a QAT model is the float original of what it is converted to.
    assert_sound(live.compare_shadow(switched_off, tq.convert(copy.deepcopy(switched_off).eval()), DATA), LAYERS)


def _for_qat(model):
    model = copy.deepcopy(model).train()
    model.qconfig = tq.default_qat_qconfig
    return model
