import functools
import re
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest

from checkpoint_files import (
    LAYOUTS,
    UP,
    F,
    hessian,
    laid_out,
    llama,
    projections,
    rounded,
    smoothed,
    write_safetensors,
)

METHODS = {
    "plain": lambda: projections(part(llama()), rounded),
    "gptq": lambda: projections(part(llama()), lambda x: rounded(x, hessian=hessian(x.shape[1]))),
    "awq": lambda: projections(part(smoothed(llama())), rounded),
}
BLOCK = 37, slice(64, 96)
DAMAGE = {
    "wrong-packing-order": lambda g: replace(g, codes=g.codes[:, np.arange(g.codes.shape[1]) ^ 1]),
    "scales-shifted": lambda g: replace(g, scale=np.roll(g.scale, 1, 1)),
    "zero-point-off-by-one": lambda g: replace(g, zero=g.zero + 1),
    "codes-with-wrong-sign-bit": lambda g: replace(g, codes=g.codes ^ 8),
    "not-finite": lambda g: g.but("scale", (37, 2), lambda scale: np.nan),
    "wrong-scale": lambda g: replace(g, scale=2 * g.scale),
}
OF_ONE_BLOCK = {
    "codes": lambda g: g.but("codes", BLOCK, lambda codes: codes[::-1]),
    "scale": lambda g: g.but("scale", (37, 2), lambda scale: 2 * scale),
    "zeroed": lambda g: g.but("scale", (37, 2), lambda scale: 0),
    "zero-point": lambda g: g.but("zero", (37, 2), lambda zero: zero + 1),
}


def part(tensors):
    """Enough of the model for each method to show."""
    return {name: x for name, x in tensors.items() if re.search(r"1\.(mlp.[gu]|post|.*o_p)", name)}


@functools.cache
def made(method):
    return METHODS[method]()


def write(folder, tensors, layout="gptq", bits=4, size=32, **more):
    config = {"quant_method": layout, "bits": bits, "group_size": size}
    return write_safetensors(folder, laid_out(tensors, layout), config, **more)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_read_with_or_without_its_configuration(inspect, tmp_path, layout):
    for folder in (
        write(tmp_path / "a", made("plain"), layout),
        write_safetensors(tmp_path / "b", laid_out(made("plain"), layout)),
    ):
        found = inspect(folder / "model.safetensors")
        assert (found.status, found.keys()) == (0, made("plain").keys())
        assert "calibrated" not in found.methods
        assert inspect(folder, None).status == 0


@pytest.mark.parametrize(("bits", "size", "symmetric"), [(2, 32, False), (3, 128, True), (8, 64, False), (4, 48, True)])
@pytest.mark.parametrize("layout", ["gptq", "compressed-tensors"])
def test_other_widths_and_groups(inspect, tmp_path, layout, bits, size, symmetric):
    found = inspect(write(tmp_path, {UP: rounded(llama()[UP], bits, size, symmetric)}, layout, bits, size))
    assert (found.status, found[UP].verdict) == (0, "convention")
    assert "codes-from-unrounded-scale" in found[UP].explanation


@pytest.mark.parametrize(("bits", "by_activation"), [(2, False), (3, True), (4, True), (8, False)])
def test_gptq_is_not_wrong_for_differing_from_plain_rounding(inspect, tmp_path, bits, by_activation):
    tensors = projections(
        part(llama()), lambda x: rounded(x, bits, hessian=hessian(x.shape[1]), by_activation=by_activation)
    )
    found = inspect(write(tmp_path, tensors, bits=bits))
    assert (found.status, found.methods, found[UP].verdict) == (0, {"calibrated"}, "close")


@functools.cache
def with_a_large_weight():
    """Its block rounds coarsely, and GPTQ hands that error on to a block whose inputs are nearly the same."""
    random = np.random.RandomState(0)
    x, correlations = F(random.normal(0, 0.03, (64, 768))), np.eye(768)
    x[5::16, :32] *= 8
    x[5::16, 5] = 3
    correlations[np.r_[:32, 64:96], np.r_[64:96, :32]] = 0.99
    return {UP: x}, rounded(x, symmetric=True, hessian=correlations)


@pytest.mark.parametrize(
    ("damage", "status"),
    [
        (lambda g: g, 0),
        (lambda g: g.but("codes", (38, slice(64, 96)), lambda codes: codes[::-1]), 1),
        (lambda g: g.but("scale", (37, 2), lambda scale: 0), 1),
    ],
    ids=["sound", "another row", "zeroed"],
)
def test_error_that_gptq_hands_on_from_a_large_weight_is_no_damage(inspect, tmp_path, damage, status):
    floats, groups = with_a_large_weight()
    found = inspect(write(tmp_path / "q", {UP: damage(groups)}), write_safetensors(tmp_path / "f", floats))
    assert found.status == status


def test_what_calibration_and_damage_could_both_have_done_is_neither_accused_nor_passed(inspect, tmp_path):
    """Noise on one row, which leaves its weights in it."""
    x = F(llama()[UP])
    x[37] += x[37].std() * 2 * np.random.RandomState(0).normal(size=128)
    found = inspect(write(tmp_path, {UP: rounded(x, hessian=hessian(128))}))
    assert (found.status, found.damaged, found[UP].verdict) == (2, {}, "not_run")
    assert re.search("cannot tell whether calibration or damage .* at row 37", found[UP].message)


def test_columns_that_no_input_reaches_may_be_zero(inspect, tmp_path):
    x = F(llama()[UP])
    x[:, [3, 40, 41]] = 0
    assert inspect(write(tmp_path, {UP: rounded(x, 8, hessian=hessian(128))}, bits=8)).status == 0


@pytest.mark.parametrize("layout", ["awq", "compressed-tensors"])
def test_awq_moves_scales_between_layers(inspect, tmp_path, layout):
    found = inspect(write(tmp_path, made("awq"), layout))
    assert (found.status, found[UP].note.split(" were ")[0]) == (0, "the columns and rows")
    assert found["model.layers.1.post_attention_layernorm.weight"].message == "calibration has scaled it"


@pytest.mark.parametrize("cause", DAMAGE)
@pytest.mark.parametrize("method", METHODS)
def test_damage_is_found_alone_and_named(inspect, tmp_path, method, cause):
    name = UP.replace("mlp.up", "self_attn.o" if cause == "wrong-scale" else "mlp.gate")  # AWQ leaves that as it is
    found = inspect(write(tmp_path, made(method) | {name: DAMAGE[cause](made(method)[name])}))
    assert (found.status, found.damaged) == (1, {name: cause})


@pytest.mark.parametrize("damage", OF_ONE_BLOCK)
@pytest.mark.parametrize("method", METHODS)
def test_one_damaged_block_is_found(inspect, tmp_path, method, damage):
    found = inspect(write(tmp_path, made(method) | {UP: OF_ONE_BLOCK[damage](made(method)[UP])}))
    assert list(found.damaged) == [UP]
    assert found[UP].message == "1 of 1,024 blocks, at row 37, columns 64 to 95"


@pytest.mark.parametrize("layout", LAYOUTS)
def test_one_code_off_by_one_is_found_after_plain_rounding(inspect, tmp_path, layout):
    damaged = made("plain")[UP].but("codes", (37, 70), lambda code: code ^ 1)
    assert list(inspect(write(tmp_path, made("plain") | {UP: damaged}, layout)).damaged) == [UP]


def test_rows_may_be_scaled_only_where_columns_are(inspect, tmp_path):
    tensors = projections(part(llama()), lambda x: rounded(x, 8, 256))
    shuffled = replace(tensors[UP], scale=np.random.RandomState(0).permutation(tensors[UP].scale))
    assert inspect(write(tmp_path, tensors | {UP: shuffled}, bits=8, size=-1)).damaged == {UP: "wrong-scale"}


def test_gptq_v2_stores_its_zero_points_as_they_are(inspect, tmp_path):
    tensors = laid_out({UP: DAMAGE["zero-point-off-by-one"](made("gptq")[UP])}, "gptq")
    assert inspect(write_safetensors(tmp_path, tensors, {"checkpoint_format": "gptq_v2"})).status == 0
    assert inspect(write_safetensors(tmp_path, tensors, {"checkpoint_format": "gptq"})).damaged == {
        UP: "zero-point-off-by-one"
    }


@pytest.mark.parametrize("tile", [(256, 128), (1, 128), (128, 128), (64, 32)])
def test_float8(inspect, tmp_path, tile):
    x = F(llama()[UP]).reshape(256 // tile[0], tile[0], -1, tile[1])
    scale = np.abs(x).max((1, 3), keepdims=True) / F(448)
    codes = (x / scale).astype(ml_dtypes.float8_e4m3fn).reshape(256, 128)
    for status, verdict in ((0, "exact"), (1, "deviates")):
        found = inspect(write_safetensors(tmp_path, {UP: codes, f"{UP}_scale": scale[:, 0, :, 0]}))
        assert (found.status, found[UP].verdict) == (status, verdict)
        codes.view(np.uint8)[37, 70] ^= 1


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_file_alone_shows_wrong_sizes(inspect, tmp_path, layout):
    short = replace(made("plain")[UP], scale=made("plain")[UP].scale[:, :3], zero=made("plain")[UP].zero[:, :3])
    assert inspect(write(tmp_path, made("plain") | {UP: short}, layout), None).damaged == {UP: "wrong-size"}


def test_any_shard_stands_for_the_checkpoint(inspect, tmp_path):
    folder, floats = (
        write(tmp_path / "q", made("plain"), shards=3),
        write_safetensors(tmp_path / "f", llama(), shards=2),
    )
    for name in ("", "model.safetensors.index.json", "model-00002-of-00003.safetensors"):
        found = inspect(folder / name, floats / "model-00001-of-00002.safetensors")
        assert (found.status, found.keys()) == (0, made("plain").keys())


def test_an_unknown_layout_is_not_checked_and_does_not_pass(inspect, tmp_path):
    tensors = laid_out(made("plain") | {UP: np.zeros((64, 1), np.uint8)}, "gptq")
    found = inspect(write_safetensors(tmp_path, tensors))
    assert (found.status, found[UP].verdict) == (2, "not_run")


def test_changed_norms_do_not_pass_as_smoothing_without_scaled_columns(inspect, tmp_path):
    norms = {name: 0.7 * F(x) for name, x in llama().items() if re.search(r"1\..*norm", name)}
    found = inspect(write(tmp_path, made("gptq") | norms))
    assert (found.status, {found[name].verdict for name in norms}) == (2, {"not_run"})


def test_a_configuration_may_hold_infinity(inspect, tmp_path):
    config = {"quant_method": "gptq", "group_size": 32, "time_step_limit": [0.0, float("inf")]}
    assert inspect(write_safetensors(tmp_path, laid_out(made("plain"), "gptq"), config)).status == 0
