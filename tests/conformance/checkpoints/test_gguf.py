import gguf
import numpy as np
import pytest

from checkpoint_files import F, converted, llama, with_importances, write_gguf, write_safetensors
from qconform import reference

UP, QUERIES = "blk.1.ffn_up.weight", "blk.0.attn_q.weight"
LLAMA = dict(converted(llama()))


def nearest_k_quant(x, kind):
    return reference.block_quantize(x=x, format=kind.name.lower())["packed"]


def flip(byte, mask):
    def edit(blocks):
        blocks[37, -1, byte] ^= mask

    return edit


def zero(blocks):
    blocks[37, -1] = 0


def swap_nibbles(blocks):
    blocks[..., 2:] = blocks[..., 2:] << 4 | blocks[..., 2:] >> 4


def shift_scales(blocks):
    blocks[..., :2] = np.roll(blocks[..., :2], 1, 1)


def infinite_scale(blocks):
    blocks[37, -1, :2] = [0, 0x7C]


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "MXFP4"])
def test_what_the_gguf_package_writes_is_reproduced(inspect, tmp_path, kind):
    found = inspect(write_gguf(tmp_path / "m.gguf", LLAMA, kind))
    assert (found.status, found.methods, len(found)) == (0, {"ggml"}, len(LLAMA))
    assert {result.verdict for result in found.values()} <= {"exact", "convention"}


def test_the_signal_that_a_tensor_loses(inspect, tmp_path):
    kind, x = gguf.GGMLQuantizationType.Q4_0, LLAMA[UP]
    noise = gguf.dequantize(gguf.quantize(x, kind), kind) - x
    sqnr = 20 * np.log10(np.linalg.norm(x) / np.linalg.norm(noise))
    assert inspect(write_gguf(tmp_path / "m.gguf", LLAMA))[UP].metrics == {
        "bits": 4.5,
        "sqnr": pytest.approx(sqnr, abs=0.01),
    }


@pytest.mark.parametrize(
    ("kind", "edit", "cause"),
    [
        ("Q4_0", flip(9, 1), ""),
        ("Q8_0", flip(9, 1), ""),
        ("Q5_1", flip(4, 1), ""),
        ("Q4_0", flip(0, 1), ""),
        ("Q4_0", flip(1, 4), "wrong-scale"),
        ("MXFP4", flip(0, 1), "wrong-scale"),
        ("Q4_0", zero, "values-zeroed"),
        ("Q4_0", infinite_scale, "not-finite"),
        ("Q4_0", swap_nibbles, "wrong-packing-order"),
        ("Q4_0", lambda blocks: swap_nibbles(blocks[37, -1]), "wrong-packing-order"),
        ("Q4_0", shift_scales, "scales-shifted"),
        ("Q8_0", shift_scales, "scales-shifted"),
    ],
)
def test_damage_is_found_alone_and_named(inspect, tmp_path, kind, edit, cause):
    found = inspect(write_gguf(tmp_path / "m.gguf", LLAMA, kind, edits={UP: edit}))
    assert (found.status, found.damaged) == (1, {UP: cause})


def test_a_damaged_block_is_located(inspect, tmp_path):
    result = inspect(write_gguf(tmp_path / "m.gguf", LLAMA, edits={UP: flip(9, 4)}))[UP]
    assert (result.message, result.worst.index) == ("1 of 1,024 blocks, at row 37, columns 96 to 127", [37, 103])


@pytest.mark.parametrize("edit", [None, flip(9, 4), flip(1, 4), flip(1, 128), zero, swap_nibbles])
def test_scales_fitted_to_an_importance_matrix(inspect, tmp_path, edit):
    found = inspect(write_gguf(tmp_path / "m.gguf", LLAMA, quantize=with_importances, edits={UP: edit} if edit else ()))
    assert list(found.damaged) == [UP] * bool(edit)
    assert found[QUERIES].api == "fitted scales"


@pytest.mark.parametrize("edit", [None, flip(50, 1), zero])
@pytest.mark.parametrize("kind", ["Q2_K", "Q4_K", "Q6_K"])
def test_k_quants(inspect, tmp_path, kind, edit):
    tensors = {UP: F(llama()["model.layers.0.mlp.down_proj.weight"])}
    path = write_gguf(tmp_path / "m.gguf", tensors, kind, quantize=nearest_k_quant, edits={UP: edit} if edit else ())
    found = inspect(path, write_safetensors(tmp_path, tensors))
    assert (found.status, found[UP].api) == (int(bool(edit)), "nearest codes")


def test_weights_that_went_through_float16(inspect, tmp_path):
    tensors = llama(dtype=F)
    halves = {name: F(x.astype(np.float16)) if x.ndim > 1 else x for name, x in converted(tensors)}
    found = inspect(write_gguf(tmp_path / "m.gguf", halves, "Q8_0"), write_safetensors(tmp_path, tensors))
    assert (found.status, found[UP].verdict, found[UP].note) == (0, "exact", "the weights went through float16 first")


def test_zero_tiny_and_constant_weights_are_sound(inspect, tmp_path):
    x = LLAMA[UP]
    tensors = {"zero": 0 * x, "tiny": 1e-7 * x, "constant": 0 * x + 1, "sparse": x * (np.abs(x) > 0.15), "row": x[:1]}
    for kind in ("Q4_0", "Q4_1", "Q8_0"):
        assert inspect(write_gguf(tmp_path / "m.gguf", tensors, kind), write_safetensors(tmp_path, tensors)).status == 0


def test_llama_needs_its_heads_interleaved_and_qwen_does_not(inspect, tmp_path):
    plain = dict(converted(llama(), "qwen2"))
    assert inspect(write_gguf(tmp_path / "m.gguf", plain, architecture="qwen2")).status == 0
    for tensors, architecture in ((plain, "llama"), (LLAMA, "qwen2")):
        found = inspect(write_gguf(tmp_path / "m.gguf", tensors, architecture=architecture))
        assert found.damaged == {f"blk.{n}.attn_{x}.weight": "wrong-arrangement" for n in (0, 1) for x in "qk"}


def test_what_an_unknown_converter_does_is_no_damage(inspect, tmp_path):
    assert inspect(write_gguf(tmp_path / "m.gguf", LLAMA, architecture="novel")).status == 0
    mixed = {name: x[::-1] if "ffn_up" in name else x for name, x in LLAMA.items()}
    found = inspect(write_gguf(tmp_path / "m.gguf", mixed, architecture="novel"))
    assert (found.status, found.damaged, found[UP].verdict) == (2, {}, "not_run")
    assert list(inspect(write_gguf(tmp_path / "m.gguf", LLAMA | {UP: mixed[UP]}, architecture="novel")).damaged) == [UP]


def test_gemma_adds_one_to_its_norms(inspect, tmp_path):
    tensors = {name: x + (x.ndim == 1) for name, x in converted(llama(), "gemma")}
    assert inspect(write_gguf(tmp_path / "m.gguf", tensors, architecture="gemma")).status == 0


def test_experts_are_stacked_and_the_output_is_tied(inspect, tmp_path):
    experts = F(np.random.RandomState(0).normal(size=(12, 8, 32)))
    source = {f"model.layers.0.mlp.experts.{n}.up_proj.weight": x for n, x in enumerate(experts)}
    source["model.embed_tokens.weight"] = experts[0]
    tensors = {"blk.0.ffn_up_exps.weight": experts, "token_embd.weight": experts[0], "output.weight": experts[0]}
    found = inspect(
        write_gguf(tmp_path / "m.gguf", tensors, architecture="qwen3moe"), write_safetensors(tmp_path, source)
    )
    assert [result.verdict for result in found.values()] == ["exact"] * 3


@pytest.mark.parametrize(
    ("tensors", "damaged"),
    [
        ({name: x for name, x in LLAMA.items() if name != UP}, {UP: "tensor-missing"}),
        (LLAMA | {UP: LLAMA[UP][:-1]}, {UP: "wrong-size"}),
        (LLAMA | {UP: LLAMA["blk.0.ffn_up.weight"]}, {UP: ""}),
        (LLAMA | {UP: LLAMA[UP] + F(np.random.RandomState(0).normal(0, 0.002, (256, 128)))}, {UP: ""}),
        (LLAMA | {"output_norm.weight": LLAMA["output_norm.weight"] * F(1.01)}, {"output_norm.weight": ""}),
    ],
)
def test_wrong_tensors(inspect, tmp_path, tensors, damaged):
    assert inspect(write_gguf(tmp_path / "m.gguf", tensors)).damaged == damaged


def test_a_split_file_is_read_whole(inspect, tmp_path):
    write_gguf(tmp_path / "m.gguf", LLAMA, split_max_tensors=8)
    found = inspect(tmp_path / "m-00002-of-00003.gguf")
    assert (found.status, len(found)) == (0, len(LLAMA))


def test_the_file_alone_shows_what_is_not_finite(inspect, tmp_path):
    assert inspect(write_gguf(tmp_path / "m.gguf", LLAMA), None).status == 0
    assert inspect(write_gguf(tmp_path / "m.gguf", LLAMA, edits={UP: infinite_scale}), None).damaged == {
        UP: "not-finite"
    }
