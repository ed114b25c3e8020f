"""Small checkpoints in each tool's layout, from quantizers that are written apart from qconform."""

import json
from dataclasses import dataclass, replace

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file

F, BF16 = np.float32, ml_dtypes.bfloat16
HEADS, KEY_HEADS = 4, 2
UP = "model.layers.1.mlp.up_proj.weight"


def llama(seed=0, dtype=BF16, width=128):
    """Weights with heavy tails, and with rows and columns of different sizes."""
    random = np.random.RandomState(seed)

    def matrix(rows, columns):
        sizes = random.lognormal(0, 0.3, (rows, 1)) * random.lognormal(0, 0.3, columns)
        return 0.03 * sizes * random.standard_t(6, (rows, columns))

    shapes = {"self_attn.q": (2, 2), "self_attn.k": (1, 2), "self_attn.v": (1, 2), "self_attn.o": (2, 2)}
    shapes |= {"mlp.gate": (4, 2), "mlp.up": (4, 2), "mlp.down": (2, 4)}
    tensors = {"model.embed_tokens.weight": matrix(64, width), "model.norm.weight": random.lognormal(0, 0.2, width)}
    for layer in ("model.layers.0", "model.layers.1"):
        for name, (rows, columns) in shapes.items():
            tensors[f"{layer}.{name}_proj.weight"] = matrix(rows * width // 2, columns * width // 2)
        for name in ("input", "post_attention"):
            tensors[f"{layer}.{name}_layernorm.weight"] = random.lognormal(0, 0.2, width)
    return {name: values.astype(dtype) for name, values in tensors.items()}


def converted(tensors, architecture="llama", heads=(HEADS, KEY_HEADS), layers=2):
    """Under GGUF's names and, for Llama, with the two halves of each head of the queries and keys interleaved."""
    kind = next(kind for kind, name in gguf.MODEL_ARCH_NAMES.items() if name == architecture)
    names = gguf.get_tensor_name_map(kind, layers)
    for name, values in tensors.items():
        count = {"q_proj": heads[0], "k_proj": heads[1]}.get(name.split(".")[-2])
        if architecture == "llama" and count:
            values = np.stack(np.split(values.reshape(count, -1, values.shape[1]), 2, 1), 2).reshape(values.shape)
        yield names.get_name(name, try_suffixes=(".weight", ".bias")), F(values)


def write_gguf(
    path, tensors, kind="Q4_0", architecture="llama", heads=(HEADS, KEY_HEADS), quantize=None, edits=(), **split
):
    """`edits` has, by name, a function that changes a tensor's [rows, blocks, bytes] in place."""
    writer, kind = gguf.GGUFWriter(path, architecture, **split), gguf.GGMLQuantizationType[kind]
    writer.add_head_count(heads[0])
    writer.add_head_count_kv(heads[1])
    writer.add_token_list(["a", "b"])
    writer.add_token_scores([0.0, 1.0])
    for name, values in dict(tensors).items():
        if values.ndim == 1:
            writer.add_tensor(name, values)
            continue
        data = np.array((quantize or gguf.quantize)(values, kind))
        if name in edits:
            edits[name](data.reshape(len(data), -1, gguf.GGML_QUANT_SIZES[kind][1]))
        writer.add_tensor(name, data, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def with_importances(x, kind):
    """Q4_0 with each scale fitted to its codes, where a few columns matter far more than the rest."""
    importances = np.random.RandomState(1).lognormal(0, 3, x.shape[1]).reshape(-1, 32)
    data, blocks = gguf.quantize(x, kind).reshape(len(x), -1, 18), x.reshape(len(x), -1, 32)
    codes = np.concatenate([data[..., 2:] & 15, data[..., 2:] >> 4], -1) - 8.0
    scale = (importances * codes * blocks).sum(-1) / (importances * codes * codes).sum(-1)
    data[..., :2] = scale.astype(np.float16)[..., None].view(np.uint8)
    return data.reshape(len(x), -1)


@dataclass(frozen=True)
class Groups:
    """Unsigned codes [out, k], with a scale and a zero point [out, groups], and the group of each column."""

    codes: np.ndarray
    scale: np.ndarray
    zero: np.ndarray
    index: np.ndarray
    bits: int

    def but(self, part, where, change):
        values = getattr(self, part).copy()
        values[where] = change(values[where])
        return replace(self, **{part: values})


def _grid(x, bits, symmetric):
    low, high = np.minimum(x.min(1), 0), np.maximum(x.max(1), 0)
    scale = np.maximum(2 * np.maximum(high, -low) if symmetric else high - low, 1e-5) / F(2**bits - 1)
    return scale, np.full_like(scale, 2 ** (bits - 1)) if symmetric else np.rint(-low / scale)


def rounded(x, bits=4, size=32, symmetric=False, hessian=None, by_activation=False):
    """Plain rounding or, with a Hessian, GPTQ (Frantar et al. 2022), which passes each column's error onward."""
    k = x.shape[1]
    order = np.argsort(-np.diag(hessian)) if by_activation else np.arange(k)
    x, codes, grids = F(x)[:, order], np.zeros(x.shape, np.int64), []
    if hessian is not None:
        damped = hessian[order][:, order] + 0.01 * np.diag(hessian).mean() * np.eye(k)
        spread = np.linalg.cholesky(np.linalg.inv(damped)).T
    for column in range(k):
        if column % size == 0:
            grids.append(_grid(x[:, column : column + size], bits, symmetric))
        scale, zero = grids[-1]
        code = codes[:, order[column]] = np.clip(np.rint(x[:, column] / scale) + zero, 0, 2**bits - 1)
        if hessian is not None:
            x[:, column:] -= np.outer(
                x[:, column] - (code - zero) * scale, spread[column, column:] / spread[column, column]
            )
    scale, zero = (np.stack(part, 1) for part in zip(*grids, strict=True))
    return Groups(codes, scale.astype(np.float16), zero.astype(np.int64), np.argsort(order) // size, bits)


def hessian(k, seed=0):
    """Of activations that are correlated, and far larger in a few columns."""
    random = np.random.RandomState(seed)
    inputs = random.normal(size=(4 * k, k // 4)) @ random.normal(size=(k // 4, k)) + 2 * random.normal(size=(4 * k, k))
    inputs *= random.lognormal(0, 0.7, k)
    return inputs.T @ inputs


def smoothed(tensors, seed=0):
    """As AWQ leaves the MLPs: larger columns, made up for by the norm or by the rows before them."""
    random, tensors = np.random.RandomState(seed), dict(tensors)
    for layer in ("model.layers.0", "model.layers.1"):
        for before, after in (
            ("post_attention_layernorm", ("mlp.gate_proj", "mlp.up_proj")),
            ("mlp.up_proj", ("mlp.down_proj",)),
        ):
            source = tensors[f"{layer}.{before}.weight"]
            factors = F(random.lognormal(0, 0.4, len(source)))
            tensors[f"{layer}.{before}.weight"] = (F(source).T / factors).T.astype(source.dtype)
            for name in after:
                tensors[f"{layer}.{name}.weight"] = (F(tensors[f"{layer}.{name}.weight"]) * factors).astype(
                    source.dtype
                )
    return tensors


def words(codes, bits):
    """Each row as 32-bit words, with the first code in the lowest bits."""
    stream = ((codes[..., None] % 2**bits) >> np.arange(bits) & 1).reshape(len(codes), -1)
    stream = np.pad(stream, [(0, 0), (0, -stream.shape[1] % 32)])
    return np.ascontiguousarray(np.packbits(stream.astype(np.uint8), 1, "little")).view("<i4")


def _awq(codes):
    return words(codes.T.reshape(codes.shape[1], -1, 8)[..., [0, 2, 4, 6, 1, 3, 5, 7]].reshape(codes.T.shape), 4)


LAYOUTS = {
    "compressed-tensors": lambda g: {
        "weight_packed": words(g.codes, g.bits),
        "weight_scale": g.scale,
        "weight_zero_point": words(g.zero.T, g.bits).T,
        "weight_shape": np.array(g.codes.shape),
        "weight_g_idx": g.index.astype(np.int32),
    },
    "gptq": lambda g: {
        "qweight": words(g.codes, g.bits).T,
        "scales": g.scale.T,
        "qzeros": words(g.zero.T - 1, g.bits),
        "g_idx": g.index.astype(np.int32),
    },
    "awq": lambda g: {"qweight": _awq(g.codes), "scales": g.scale.T, "qzeros": _awq(g.zero)},
    "mlx": lambda g: {
        "weight": words(g.codes, g.bits).view("<u4"),
        "scales": g.scale,
        "biases": (-g.zero * F(g.scale)).astype(np.float16),
    },
}


def write_safetensors(folder, tensors, config=None, shards=1):
    folder.mkdir(exist_ok=True)
    files = (
        [f"model-{n + 1:05}-of-{shards:05}.safetensors" for n in range(shards)] if shards > 1 else ["model.safetensors"]
    )
    places = {name: files[number % shards] for number, name in enumerate(tensors)}
    for file in files:
        save_file({name: np.ascontiguousarray(tensors[name]) for name in places if places[name] == file}, folder / file)
    if shards > 1:
        (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    if config:
        (folder / "config.json").write_text(json.dumps({"quantization_config": config}))
    return folder


def laid_out(tensors, layout):
    """The `Groups` among these tensors in a tool's layout, and the others as they are."""
    flat = {}
    for name, tensor in tensors.items():
        parts = LAYOUTS[layout](tensor) if isinstance(tensor, Groups) else {"weight": tensor}
        flat |= {name.removesuffix("weight") + part: values for part, values in parts.items()}
    return flat


def projections(tensors, quantize):
    return {name: quantize(values) if "_proj" in name else values for name, values in tensors.items()}
