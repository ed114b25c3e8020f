"""torch models that were quantized through FX graph mode or PT2E."""

import copy

import pytest
import torch
from checks import assert_blamed, assert_figures, assert_sound, then_failing
from in_torch_eager import state
from torch import nn
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx
from torch.nn import functional
from torch_models import ENGINES, Recurrent, batches, observed, qconfig, seeded, spoil_weights

from qconform import live

DATA = batches()
LAYERS = "x conv blocks.0.conv blocks.0.add blocks.1.conv blocks.1.add cat mul pool linear"
WEIGHTS = "conv.weight blocks.0.conv.weight blocks.1.conv.weight linear.weight"


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(8, 8, 3, padding=1), nn.BatchNorm2d(8)

    def forward(self, x):
        y = self.bn(self.conv(x))
        y += x
        return functional.relu(y, inplace=True)


class Plain(nn.Module):
    """Written with no thought of quantization."""

    def __init__(self):
        super().__init__()
        self.conv, self.bn, self.relu = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.ReLU(inplace=True)
        self.blocks, self.pool = nn.Sequential(Residual(), Residual()), nn.MaxPool2d(3)
        self.w = nn.Parameter(torch.randn(10, 64) / 8)

    def forward(self, x):
        x = self.relu(self.bn(self.conv(x)))
        y = self.pool(torch.cat([self.blocks(x), x], 1) * 0.5)
        return functional.linear(y.reshape(y.size(0), -1), self.w)


def prepared(model, engine="x86", data=DATA):
    mapping = tq.QConfigMapping().set_global(qconfig(engine))
    return observed(quantize_fx.prepare_fx(copy.deepcopy(model), mapping, (data[0],)), data)


def lowered(model, engine="x86"):
    return quantize_fx.convert_fx(prepared(model, engine))


def reference(model):
    return quantize_fx.convert_to_reference_fx(prepared(model))


def trained(model):
    activation = tq.FakeQuantize.with_args(observer=tq.MinMaxObserver)
    mapping = tq.QConfigMapping().set_global(qconfig("x86", qat=True)._replace(activation=activation))
    qat = quantize_fx.prepare_qat_fx(copy.deepcopy(model).train(), mapping, (DATA[0],))
    return observed(qat.eval(), [torch.cat(DATA)]).train()


def exported(model, data=DATA, **options):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    graph = torch.export.export(copy.deepcopy(model), (data[0],), **options).module()
    return convert_pt2e(observed(prepare_pt2e(graph, quantizer), data))


@pytest.mark.parametrize("quantize", [lowered, reference, trained])
def test_modules_and_functions_are_matched(quantize):
    model = seeded(Plain)
    quantized = quantize(model)
    before = state(model.train(), quantized)
    assert_sound(live.compare_weights(model, quantized), WEIGHTS)
    for compare, names in ((live.compare_activations, f"{LAYERS} (model)"), (live.compare_shadow, LAYERS)):
        result = compare(model, quantized, DATA)
        assert [row.name for row in result.rows if row.name != "reshape"] == names.split(), str(result)
        assert not result.suspects() + list(result.unmatched), str(result)
        assert result["conv"].float_layers == ("conv", "bn", "relu")
        assert result["blocks.1.add"].float_layers == ("add", "relu")
        assert 0 <= result["conv"].clipped < 0.01
        with pytest.raises(OSError, match="the loader broke"):
            compare(model, quantized, then_failing([DATA[0] * 9]))
    assert state(model, quantized) == before


@pytest.mark.parametrize("engine", ENGINES)
def test_the_figures_are_those_of_the_real_models(engine):
    model, seen = seeded(Plain), {"float": [], "quantized": []}
    quantized = lowered(model, engine)
    result = live.compare_activations(model, quantized, DATA)
    model.blocks[1].bn.register_forward_hook(lambda _, given, y: seen["float"].append(y.clone()))
    quantized.get_submodule("blocks.1.conv").register_forward_hook(
        lambda _, x, y: seen["quantized"].append(y.dequantize())
    )
    with torch.no_grad():
        outputs = [torch.cat([network(batch) for batch in DATA]) for network in (model, quantized)]
    assert_figures(result["(model)"], *outputs)
    assert_figures(result["blocks.1.conv"], torch.cat(seen["float"]), torch.cat(seen["quantized"]))


def test_a_fault_is_blamed_on_its_layer_or_its_submodule():
    model = seeded(Plain)
    quantized = lowered(model)
    spoil_weights(quantized.get_submodule("blocks.0.conv"))
    assert_blamed(live.compare_shadow(model, quantized, DATA), "blocks.0.conv")
    blocks = live.compare_shadow(model, quantized, DATA, layers=[Residual])
    assert [row.name for row in blocks.rows] == ["blocks.0", "blocks.1"]
    assert_blamed(blocks, "blocks.0")
    with pytest.raises(ValueError, match="see the layer before it"):
        live.compare_shadow(model, quantized, DATA, layers="bn")

    quantized = lowered(model)
    add = next(node for node in quantized.graph.nodes if str(node.target) == "quantized.add_relu")
    getattr(quantized, add.args[2].target).mul_(0.05)
    assert_blamed(live.compare_shadow(model, quantized, DATA), "blocks.0.add")


def test_a_range_that_several_ops_share_is_blamed_on_the_first():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 4, 1), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(64, 4)))
    quantized = trained(model)
    quantized.activation_post_process_1.scale.mul_(0.1)
    with torch.inference_mode():
        assert_blamed(live.compare_shadow(model, quantized, DATA), "0")


def test_a_layer_that_a_coarse_input_starves_is_not_blamed():
    model = seeded(lambda: nn.Sequential(nn.Conv2d(3, 4, 1, bias=False), nn.Conv2d(4, 4, 1)))
    quantized = trained(model)
    quantized.activation_post_process_0.scale.mul_(250)
    result = live.compare_shadow(model, quantized, DATA)
    assert result["0"].input_sqnr == pytest.approx(result["input"].sqnr)
    assert_blamed(result, "input")


def test_a_dynamic_graph():
    model, data = seeded(Recurrent), batches(shape=(5, 2, 8))
    mapping = tq.QConfigMapping().set_global(tq.default_dynamic_qconfig)
    quantized = quantize_fx.convert_fx(quantize_fx.prepare_fx(copy.deepcopy(model), mapping, (data[0],)))
    assert_sound(live.compare_weights(model, quantized), "lstm.weight_ih_l0 lstm.weight_hh_l0 fc.weight")
    assert_sound(live.compare_shadow(model, quantized, data), "lstm[0] lstm[1][0] lstm[1][1] fc")


def test_a_graph_inside_an_eager_model_is_compared_whole():
    model = seeded(lambda: nn.Sequential(Plain(), nn.Tanh()))
    quantized = nn.Sequential(lowered(model[0]), nn.Tanh())
    assert_sound(live.compare_shadow(model, quantized, DATA), "0")
    with pytest.raises(ValueError, match="pass it and its float original"):
        live.compare_weights(model, quantized)


def test_pt2e():
    model = seeded(Plain)
    quantized = exported(model)
    before = state(model, quantized)
    assert_sound(live.compare_weights(model, quantized), WEIGHTS.removesuffix(" linear.weight"))
    result = live.compare_shadow(model, quantized, DATA)
    assert result.notes == ("Left in float: linear.",)  # this quantizer passes over the function
    assert not result.suspects() + list(result.unmatched), str(result)
    assert result["conv"].float_layers == ("conv", "bn", "relu")
    assert state(model, quantized) == before

    conv = [node for node in quantized.graph.nodes if node.target is torch.ops.aten.conv2d.default][1]
    getattr(quantized, conv.args[1].args[0].target).abs_()
    assert_blamed(live.compare_shadow(model, quantized, DATA), "blocks.0.conv")
    assert_blamed(live.compare_shadow(model, quantized, DATA, layers=[Residual]), "blocks.0")


class Attending(nn.Module):
    """torch.fx keeps torch's own attention whole, and cannot trace a check of the input."""

    def __init__(self, checks):
        super().__init__()
        self.checks, self.attention = checks, nn.MultiheadAttention(8, 2, batch_first=True)
        self.q, self.k, self.fc = nn.Linear(8, 8), nn.Linear(8, 8), nn.Linear(8, 4)

    def forward(self, x):
        if self.checks and x.ndim != 3:
            raise ValueError
        return self.fc(self.attention(self.q(x), self.k(x), x)[0])


@pytest.mark.parametrize("checks", [False, True])
def test_pt2e_of_attention_is_compared_op_by_op_at_any_length(checks):
    model, data = seeded(Attending, checks=checks), [*batches(shape=(2, 7, 8)), *batches(shape=(2, 11, 8))]
    quantized = exported(model, data, dynamic_shapes=[{1: torch.export.Dim.AUTO}])
    before = state(model, quantized)
    assert_sound(live.compare_weights(model, quantized), "q.weight k.weight fc.weight")
    result = live.compare_shadow(model, quantized, data)
    assert not result.suspects() + list(result.unmatched), str(result)
    assert result.notes[0].startswith("Left in float: attention.linear")
    assert state(model, quantized) == before

    linear = [node for node in quantized.graph.nodes if node.target is torch.ops.aten.linear.default][1]
    getattr(quantized, linear.args[1].args[0].target).abs_()
    assert_blamed(live.compare_shadow(model, quantized, data), "k")
    assert_blamed(live.compare_shadow(model, quantized, data, layers=["attention", nn.Linear]), "k")


def test_exported_programs_give_what_their_modules_do(tmp_path):
    model = seeded(Plain)
    quantized = exported(model)
    for name, module in {"float": model, "quantized": quantized}.items():
        torch.export.save(torch.export.export(module, (DATA[0],)), tmp_path / f"{name}.pt2")
    programs = [torch.export.load(tmp_path / f"{name}.pt2") for name in ("float", "quantized")]
    for compare, data in [(live.compare_weights, ()), (live.compare_shadow, [DATA])]:
        found, expected = compare(*programs, *data), compare(model, quantized, *data)
        assert not found.unmatched
        assert {row.name: row.sqnr for row in found.rows} == pytest.approx({r.name: r.sqnr for r in expected.rows})
    assert found["conv"].float_layers == ("conv", "bn", "relu")
