"""Agreement with PyTorch's numeric suite on each engine, and the places where that suite goes wrong."""

import copy

import pytest
import torch
from checks import assert_blamed, assert_figures
from torch import nn
from torch.ao import quantization as tq
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.ns import _numeric_suite as suite
from torch.ao.ns.fx.utils import compute_cosine_similarity, compute_sqnr
from torch_models import ENGINES, Block, Functionals, Net, Recurrent, batches, converted, dynamic, fused, seeded

from qconform import live

LAYERS = {nn.Conv2d, nn.ConvTranspose2d, nn.Linear, nn.LSTM, FloatFunctional, torch.ao.nn.intrinsic.ConvReLU2d}
each_engine = pytest.mark.parametrize("engine", ENGINES)


def models(build, engine):
    """The suite needs the float model fused as the quantized one is, and its shadow mode reads one sample a batch."""
    model = seeded(build)
    if build is Recurrent:
        return model, dynamic(model, engine), batches(shape=(1, 1, 8))
    return fused(model), converted(model, batches(), engine), batches(shape=(1, 3, 8, 8))


def assert_agrees(row, originals, quantized):
    x, y = (torch.cat([tensor.dequantize().detach().flatten() for tensor in group]) for group in (originals, quantized))
    assert row.sqnr == pytest.approx(float(compute_sqnr(x, y)), abs=1e-3), row.name
    if row.max_abs_error:
        assert row.cosine == pytest.approx(float(compute_cosine_similarity(x, y)), abs=1e-5), row.name
        assert_figures(row, x, y)


@each_engine
@pytest.mark.parametrize(("build", "count"), [(Net, 5), (Recurrent, 2)])
def test_weights(build, count, engine):
    model, quantized, _ = models(build, engine)
    ours, theirs = (
        live.compare_weights(model, quantized),
        suite.compare_weights(model.state_dict(), quantized.state_dict()),
    )
    assert len(theirs) == count
    for key, pair in theirs.items():
        name = key.replace("_packed_params._packed_params", "weight").replace(
            "_all_weight_values.0.param", "weight_hh_l0"
        )
        assert_agrees(ours[name], [pair["float"]], [pair["quantized"]])


@each_engine
@pytest.mark.parametrize(("build", "count"), [(Net, 7), (Functionals, 5), (Recurrent, 2)])
def test_activations(build, count, engine):
    model, quantized, data = models(build, engine)
    ours = live.compare_activations(model, quantized, data)
    model = copy.deepcopy(model)
    suite.prepare_model_outputs(model, quantized)
    for batch in data:
        model(batch), quantized(batch)
    theirs = suite.get_matching_activations(model, quantized)
    assert len(theirs) == count
    for key, pair in theirs.items():
        if key == "lstm.stats":
            for name, pick in (("[0]", lambda y: y[0]), ("[1][0]", lambda y: y[1][0]), ("[1][1]", lambda y: y[1][1])):
                assert_agrees(ours[f"lstm{name}"], map(pick, pair["float"]), map(pick, pair["quantized"]))
        else:
            originals = pair["float"][:: len(pair["float"]) // len(data)]  # it logs a fused float module twice
            assert_agrees(ours[key.removesuffix(".stats")], originals, pair["quantized"])


@each_engine
@pytest.mark.parametrize(
    ("build", "kinds", "count"), [(Net, LAYERS, 6), (Net, {Block}, 1), (Functionals, LAYERS, 6), (Recurrent, LAYERS, 2)]
)
def test_shadow(build, kinds, count, engine):
    model, quantized, data = models(build, engine)
    ours = live.compare_shadow(model, quantized, data, layers=None if kinds is LAYERS else kinds)
    suite.prepare_model_with_stubs(model, quantized, kinds, suite.ShadowLogger)
    for batch in data:
        quantized(batch)
    theirs = suite.get_logger_dict(quantized)
    assert len(theirs) == count
    for key, pair in theirs.items():
        assert_agrees(ours[key.removesuffix(".stats").replace("lstm", "lstm[0]")], pair["float"], pair["quantized"])


@each_engine
def test_every_matrix_of_an_lstm(engine):
    model = seeded(Recurrent, num_layers=2, bidirectional=True)
    quantized = dynamic(model, engine)
    result = live.compare_weights(model, quantized, layers="lstm")
    assert len(result.rows) == 8
    for name, weight in quantized.lstm.get_weight().items():
        assert_figures(result[f"lstm.{name}"], getattr(model.lstm, name).detach(), weight.dequantize())
        assert result[f"lstm.{name}"].sqnr > 40


def test_dots_in_names_matter():
    model = seeded(lambda: nn.ModuleDict({"a": nn.Sequential(nn.ReLU(), nn.Linear(8, 8)), "a1": nn.Linear(8, 8)}))
    result = live.compare_weights(model, dynamic(model))
    assert [(row.layer, row.float_layers, row.sqnr > 40) for row in result.rows] == [
        ("a.1", ("a.1",), True),
        ("a1", ("a1",), True),
    ]


def test_shadow_mode_reads_every_sample_of_a_batch():
    model = seeded(lambda: nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)))
    quantized = tq.quantize_dynamic(model)
    quantized[0].register_forward_hook(lambda _, given, y: torch.cat([y[:1], -y[1:]]))
    assert_blamed(live.compare_shadow(model, quantized, batches(shape=(4, 8))), "0")
