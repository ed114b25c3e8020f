"""Finding the float weights of each tensor, through the renamings and rearrangements that converters make."""

import functools
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import gguf
import numpy as np

from qconform.checkpoints.reading.stored import Checkpoint, Span
from qconform.reference.core.arrays import Array, f32

PERMUTED = "the rows of each head are interleaved"
TRANSPOSED = "it is transposed"
PLUS_ONE = "1 is added"
_DECAY = "it is -exp(A_log)"
#: What llama.cpp's converter does to each architecture, for those of which we know all that it does.
_CONVERSIONS = {
    **dict.fromkeys(("llama", "granite", "olmo", "smollm3"), PERMUTED),
    **dict.fromkeys(("gemma", "gemma2", "gemma3"), PLUS_ONE),
    **dict.fromkeys(("qwen2", "qwen3", "qwen2moe", "qwen3moe", "olmo2", "phi2", "phi3", "starcoder2"), ""),
    "gpt2": TRANSPOSED,
}
_EXPERT = re.compile(r"(?<=\.experts)\.\d+(?=\.)")
#: MLX stacks the experts under names of its own.
_MLX_EXPERTS = {"switch_mlp": "experts", "experts.w1": "experts.gate_proj", "experts.w2": "experts.down_proj"}
_MLX_EXPERTS["experts.w3"] = "experts.up_proj"
_OUTPUTS, _EMBEDDINGS = ("output.weight", "lm_head.weight"), ("token_embd.weight", "embed_tokens.weight", "wte.weight")


@dataclass(frozen=True)
class Original:
    name: str
    #: Several, if the converter stacks experts.
    spans: Sequence[Span]
    #: What the converter does to it: "" for nothing, and None if that is not known.
    change: str | None
    heads: int | None = None
    #: A converter may drop the rows of tokens that the tokenizer lacks.
    is_vocabulary: bool = False

    @property
    def columns(self) -> int | None:
        return next(reversed(self.spans[0].shape), None)

    def arrangements(self, shape: tuple[int, ...]) -> dict[str, Callable[[], Array]]:
        """Each known way to make a matrix of this shape from it. What the converter does comes first."""
        x = self.spans[0].read() if len(self.spans) == 1 else np.stack([span.read() for span in self.spans])
        x = x[: shape[0]] if self.is_vocabulary and x.ndim == 2 else x
        ways: dict[str, Callable[[], Array]] = {}
        if x.size != math.prod(shape):
            return ways
        if shape[0] == 1 or shape[1] in (math.prod(x.shape[axis:]) for axis in range(x.ndim)):
            ways[""] = lambda: x.reshape(shape)
            if (heads := self.heads) and x.ndim and len(x) % (2 * heads) == 0:
                ways[PERMUTED] = lambda: x.reshape(heads, 2, len(x) // heads // 2, -1).swapaxes(1, 2).reshape(shape)
            if x.ndim == 1:
                ways[PLUS_ONE] = lambda: f32(x).reshape(shape) + f32(1)
            if self.name.endswith("A_log"):
                ways[_DECAY] = lambda: -np.exp(f32(x)).reshape(shape)
        if x.ndim >= 2 and x.shape[-2] == shape[1]:
            ways[TRANSPOSED] = lambda: x.swapaxes(-1, -2).reshape(shape)
        return dict(sorted(ways.items(), key=lambda way: way[0] != self.change))


class Originals:
    def __init__(self, checkpoint: Checkpoint, floats: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._spans = {name: span for name, span in floats.tensors.items() if isinstance(span, Span)}
        #: The float tensors, by the name that each would have in the checkpoint.
        self._sources: dict[str, list[str]] = defaultdict(list)
        for name in self._spans:
            self._sources[self._key(name)].append(name)

    def of(self, name: str) -> Original | None:
        key, checkpoint = self._key(name), self._checkpoint
        tied = _EMBEDDINGS if key in _OUTPUTS else _OUTPUTS if key in _EMBEDDINGS else ()
        sources = next(filter(None, map(self._sources.get, (key, *tied))), [])
        spans = [self._spans[source] for source in sources]
        if not spans or len({(_EXPERT.sub("", s), span.shape) for s, span in zip(sources, spans, strict=True)}) > 1:
            return None
        heads = checkpoint.heads.get(name.rpartition(".")[0].rpartition(".")[2])
        is_vocabulary = bool(tied) and checkpoint.architecture is not None
        return Original(sources[0], spans, self._change(name, sources[0], heads), heads, is_vocabulary)

    def missing(self) -> Iterator[str]:
        """The float tensors that are gone, although their layer is there and other layers have their like."""
        keys = set(map(self._key, self._checkpoint.tensors))
        kinds, layers = set(map(kind_of, keys)), set(map(_layer_of, keys))
        if self._checkpoint.architecture is None or self._checkpoint.architecture in _CONVERSIONS:
            yield from (
                key if self._checkpoint.architecture else sources[0]
                for key, sources in self._sources.items()
                if key not in keys and kind_of(key) in kinds and _layer_of(key) in layers
            )

    def left_out(self) -> list[str]:
        """The float matrices that nothing in the checkpoint comes from. A tied output layer is not missed."""
        keys = {*map(self._key, self._checkpoint.tensors), *_OUTPUTS}
        lost = (sources[0] for key, sources in self._sources.items() if key not in keys)
        return [name for name in lost if len(self._spans[name].shape) == 2]

    def _key(self, name: str) -> str:
        if self._checkpoint.architecture is None:
            key = re.sub(r"^((language_model|model|transformer)\.)+", "", name)
            if self._stacks_experts:
                key = _EXPERT.sub("", key)
                for old, new in _MLX_EXPERTS.items():
                    key = key.replace(old, new)
            return key
        if name in self._checkpoint.tensors:
            return name
        bare = _EXPERT.sub("", name).replace("language_model.", "")
        mixtral = bare.removeprefix("model.").replace("block_sparse_moe.experts", "feed_forward.experts")
        spellings = (bare, f"model.{bare}", bare.removeprefix("bert.").removeprefix("roberta."), mixtral)
        return next(filter(None, map(self._gguf_name, spellings)), name)

    @functools.cached_property
    def _stacks_experts(self) -> bool:
        return not any(map(_EXPERT.search, self._checkpoint.tensors))

    @functools.cached_property
    def _gguf_name(self) -> Callable[[str], str | None]:
        """An architecture that the package does not know most likely has Llama's names."""
        by_name = {name: architecture for architecture, name in gguf.MODEL_ARCH_NAMES.items()}
        architecture = by_name.get(self._checkpoint.architecture or "", gguf.MODEL_ARCH.LLAMA)
        layers = (int(found[1]) for name in self._checkpoint.tensors if (found := re.search(r"blk\.(\d{1,3})\.", name)))
        names = gguf.get_tensor_name_map(architecture, max(layers, default=0) + 1)
        return functools.partial(names.get_name, try_suffixes=(".weight", ".bias"))

    def _change(self, name: str, source: str, heads: int | None) -> str | None:
        if self._checkpoint.architecture is None:  # only GPT-2's layers keep their weights as [k, out]
            return None if re.search(r"\.c_(attn|proj|fc)\.", source) else ""
        conversion = "" if source == name else _CONVERSIONS.get(self._checkpoint.architecture)
        if conversion == PERMUTED and re.search(r"\.[qk]_proj\.", source):
            return PERMUTED if heads else None
        applies = {PERMUTED: "$^", PLUS_ONE: r"norm\.weight$", TRANSPOSED: r"\.c_(attn|proj|fc)\.weight$"}
        return conversion and (conversion if re.search(applies[conversion], source) else "")


def kind_of(name: str) -> str:
    """What tensors of the same role in different layers have in common."""
    return re.sub(r"\d+", "#", name)


def _layer_of(name: str) -> str:
    found = re.match(r".*?\.\d+\.", name)
    return found[0] if found else name
