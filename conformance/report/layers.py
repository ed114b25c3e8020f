"""An inspected model in words: what its owner needs to hear, in the order in which they need it."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from qconform.base.errors import counted, some
from qconform.report import wording
from qconform.results.records import Flaw, Inspection, LayerResult, Number, Plot, Results

Tone = Literal["bad", "warn", "good", "plain"]
SQNR = {"sqnr_accumulated": "accumulated", "sqnr_alone": "alone"}
GAIN = "gain"
_NAMED = 3
#: In dB. A layer that gives back less is no culprit on its own.
_SMALL_GAIN = 1
#: In dB. Above it there is only float noise, which would flatten the rest of the plot.
_HIGHEST_DRAWN = 60
_LONGEST_NAME = 64


@dataclass(frozen=True)
class Point:
    tone: Tone
    headline: str
    details: tuple[str, ...] = ()


def layer_name(result: LayerResult) -> str:
    return shortened(result.case.partition("/")[2])


def shortened(name: str) -> str:
    """The TFLite converter joins the names of all the ops that it fused. The end of the first tells layers apart.

    >>> shortened("model/block/relu;model/block/conv")
    'model/block/relu;…'
    """
    first, fused, _ = name.partition(";")
    return (first if len(first) <= _LONGEST_NAME else f"…{first[1 - _LONGEST_NAME :]}") + ";…" * bool(fused)


def verdict(result: LayerResult) -> str:
    return "float" if result.in_float else "unchecked" if result.verdict == "not_run" else result.verdict


def remark(result: LayerResult) -> str:
    """The cause, or why there is no verdict, and the flaws that do more than warn of other CPUs."""
    cause = " + ".join(result.explanation) or (
        result.message if result.verdict == "error" else "unexplained" * result.is_finding
    )
    parts = [
        cause,
        *result.unchecked.values(),
        *(flaw.name for flaw in result.flaws if flaw.name != "weights-can-saturate"),
    ]
    return "; ".join(filter(None, parts))


def decibels(result: LayerResult, metric: str) -> str:
    return f"{float(result.metrics[metric]):.1f}" if metric in result.metrics else ""


def _level(result: LayerResult, metric: str) -> float:
    return float(result.metrics.get(metric, "nan"))


def _one_deviates(first: LayerResult, second: LayerResult) -> bool:
    return (first.verdict == "deviates") != (second.verdict == "deviates")


def _standing(result: LayerResult) -> str:
    """Its kernel, its verdict and why."""
    reason = " + ".join(result.explanation) or {"close": "float rounding", "deviates": "unexplained"}.get(
        result.verdict
    )
    return ", ".join(filter(None, [result.kernel, verdict(result), reason, wording.extent(result)]))


def _moved(result: LayerResult) -> str:
    """How many outputs differ, and by how many steps at most."""
    return f"{result.mismatches:,}{f' ±{result.steps}' * bool(result.steps)}" if result.mismatches else ""


def _repro(layer: LayerResult) -> str:
    words = list(layer.command[1:])
    if "--float" in words:
        del words[words.index("--float") : words.index("--float") + 2]
    return wording.for_a_shell(["qconform", "repro", *words, "--layer", layer.case.partition("/")[2]])


def _capped(value: Number) -> Number:
    return _HIGHEST_DRAWN if float(value) > _HIGHEST_DRAWN else value


def _names(layers: list[LayerResult]) -> str:
    return some(list(map(layer_name, layers)), _NAMED)


@dataclass(frozen=True)
class Model:
    inspection: Inspection
    layers: list[LayerResult]
    run: Results

    @property
    def title(self) -> str:
        info = self.run.targets[self.inspection.environment]
        return f"{self.inspection.model} on {self.inspection.environment} ({wording.setting(info)})"

    @property
    def checked(self) -> list[LayerResult]:
        return [layer for layer in self.layers if layer.verdict not in ("not_run", "error")]

    @property
    def quantized(self) -> list[LayerResult]:
        return [layer for layer in self.layers if not layer.in_float]

    @property
    def _metrics(self) -> dict[str, str]:
        gains = {GAIN: "gain"} if any(GAIN in layer.metrics for layer in self.layers) else {}
        return SQNR | gains if self.inspection.float_model else {}

    @property
    def headers(self) -> list[str]:
        return ["#", "layer", "kernel", "verdict", "differ", *(f"dB {x}" for x in self._metrics.values()), "cause"]

    def rows(self) -> list[list[str]]:
        metrics = self._metrics
        return [
            [
                str(number),
                layer_name(layer),
                layer.kernel,
                verdict(layer),
                _moved(layer),
                *(decibels(layer, metric) for metric in metrics),
                remark(layer),
            ]
            for number, layer in enumerate(self.layers, 1)
        ]

    def points(self) -> Iterator[Point]:
        if changed := self.inspection.disturbance:
            consequence = "The verdicts are about kernels that the untouched model may not run."
            yield Point("bad", f"Exposing the tensors changed the run: {changed}.", (consequence,))
        if self.inspection.nan:
            advice = (
                "Look for a division by 0, or a root or logarithm of a negative value, that quantization lets through."
            )
            yield Point(
                "bad", f"Finite inputs give NaN in an output. It first appears at {self.inspection.nan}.", (advice,)
            )
        deviating = [layer for layer in self.layers if layer.verdict == "deviates"]
        if deviating:
            yield self._first(deviating)
        yield from self._flaws(serious=True)
        if self.checked and not deviating:
            is_clear = len(self.checked) == len(self.quantized) and not self.inspection.nan
            yield Point("good" if is_clear else "plain", "No checked layer deviates.")
        yield from self._parting()
        yield from self._rounding()
        yield from self._signal()
        yield from self._flaws(serious=False)
        yield self._coverage()

    def _first(self, deviating: list[LayerResult]) -> Point:
        first, others = deviating[0], deviating[1:]
        causes = [
            (name, self.run.causes[name]) for name in first.explanation if self.run.causes[name].fault or first.gross
        ]
        details = [wording.difference(first)]
        for name, cause in causes:
            details += [f"cause: {name}. {cause.description}", f"what to do: {cause.advice}" * bool(cause.advice)]
        if not causes:
            details.append("cause: unexplained. No set of known conventions reproduces its output.")
            details.append("what to do: try another --target, and report the layer to the runtime's maintainers.")
        details.append(f"tried on this model: {first.remedy}" * bool(first.remedy))
        if first.known:
            whose = "accepted by your --known" if first.excused else "known of this runtime"
            details.append(f"{whose}, and wrong all the same: {' '.join(first.known_reasons)}")
        details += wording.caveats(first)
        details.append(f"reproduce: {_repro(first)}")
        if others:
            details.append(
                f"{counted(len(others), 'later layer')} deviate{'s' * (len(others) == 1)} too: {_names(others)}"
            )
        where = ", ".join(filter(None, [first.kernel, wording.extent(first)]))
        return Point("bad", f"First layer that deviates: {layer_name(first)} ({where})", tuple(filter(None, details)))

    def _parting(self) -> Iterator[Point]:
        """Against the first target that ran the same model on the same inputs."""
        own = self.inspection
        other = next(each for each in self.run.models if (each.model, each.inputs) == (own.model, own.inputs))
        theirs = {layer.case: layer for layer in self.run.layers(other) if layer.digest}
        pairs = [(theirs[layer.case], layer) for layer in self.layers if layer.digest and layer.case in theirs]
        if other is own or not pairs:
            return
        both = f"{other.environment} and {own.environment}"
        parted = next((pair for pair in pairs if pair[0].digest != pair[1].digest or _one_deviates(*pair)), None)
        if parted is None:
            yield Point("plain", f"{both} give the same values at every layer.")
            return
        details = [f"{layer.environment_key}: {_standing(layer)}" for layer in parted]
        if all(layer.verdict == "exact" for layer in parted):
            details.append("Each is exact on its own inputs, so a float op before this layer already differs.")
        later = next((pair for pair in pairs if _one_deviates(*pair)), None)
        if later and later is not parted:
            wrong = next(layer for layer in later if layer.verdict == "deviates")
            details.append(f"later, only {wrong.environment_key} deviates in {layer_name(wrong)}: {_standing(wrong)}")
        yield Point("plain", f"{both} first part at {layer_name(parted[1])}", tuple(details))

    def _rounding(self) -> Iterator[Point]:
        layers = [layer for layer in self.layers if layer.verdict == "convention"]
        if layers:
            moved, steps = sum(layer.mismatches for layer in layers), max(layer.steps or 0 for layer in layers)
            size = f", by up to {counted(steps, 'step')}" if steps else ""
            new = [layer for layer in layers if not layer.known]
            details = (f"not among the runtime's known deviations: {_names(new)}",) if new else ()
            text = f"Legitimate conventions move {counted(moved, 'output')} of {counted(len(layers), 'layer')}{size}."
            yield Point("warn" if new else "plain", text, details)

    def _flaws(self, *, serious: bool) -> Iterator[Point]:
        found: dict[str, list[tuple[LayerResult, Flaw]]] = {}
        for layer in self.layers:
            for flaw in layer.flaws:
                if flaw.serious == serious:
                    found.setdefault(flaw.name, []).append((layer, flaw))
        for name, places in found.items():
            (layer, flaw), layers = places[0], [layer for layer, _ in places]
            headline = f"{'The file is wrong' if serious else 'In the file'}: {name}, in {_names(layers)}"
            yield Point("bad" if serious else "warn", headline, (f"{layer_name(layer)}: {flaw.message}", flaw.advice))

    def _signal(self) -> Iterator[Point]:
        if not self.inspection.float_model or self.inspection.nan:
            return
        alone = [layer for layer in self.layers if not math.isnan(_level(layer, "sqnr_alone"))]
        unmatched = [
            layer
            for layer in self.layers
            if not (layer.metrics or layer.hidden or layer.op in ("dequantize", "requantize"))
        ]
        details = (
            [f"no float layer to match in {self.inspection.float_model}: {_names(unmatched)}"] if unmatched else []
        )
        yield from self._outputs()
        tried = sorted(
            (x for x in self.layers if GAIN in x.metrics), key=lambda x: (-_level(x, GAIN), not x.in_float_by)
        )
        if tried:
            yield self._culprit(tried, details)
        elif alone:
            worst = min(alone, key=lambda layer: _level(layer, "sqnr_alone"))
            why = self.inspection.experiments or "no experiment has shown what that costs the output"
            headline = f"The lowest SQNR alone is in {layer_name(worst)}: {decibels(worst, 'sqnr_alone')} dB"
            yield Point("plain", headline, (why, *details))
        else:
            yield Point("warn", "No SQNR by layer: the float model's layers do not match.", tuple(details))

    def _outputs(self) -> Iterator[Point]:
        levels = sorted(self.inspection.output_sqnr.items(), key=lambda item: float(item[1]))
        if levels:
            listed = ", ".join(f"{float(level):.1f} dB at {shortened(name)}" for name, level in levels[:_NAMED])
            text = f"Against {self.inspection.float_model}, the output has an SQNR of {listed}"
            text += f", and no less at {len(levels) - _NAMED} more" * (len(levels) > _NAMED)
            if self.inspection.top_class:
                agreeing, rows = self.inspection.top_class
                text += f". Its top class agrees in {agreeing:,} of {counted(rows, 'row')}"
            yield Point("plain", f"{text}.")

    def _culprit(self, tried: list[LayerResult], details: list[str]) -> Point:
        best, gain = tried[0], _level(tried[0], GAIN)
        recovery = "is the float model's" if gain == math.inf else f"gains {gain:.1f} dB"
        lines = [
            f"to leave it in float: {best.in_float_by}" * bool(best.in_float_by),
            "That is little: no one layer accounts for the loss." * (gain < _SMALL_GAIN),
            f"next: {', '.join(f'{layer_name(x)} ({decibels(x, GAIN)} dB)' for x in tried[1:_NAMED])}"
            * (len(tried) > 1),
            f"experiments: {self.inspection.experiments}",
            *details,
        ]
        name = best.case.partition("/")[2]
        return Point(
            "plain",
            f"Most signal is lost in {name}: with it in float, the output {recovery}",
            tuple(filter(None, lines)),
        )

    def _coverage(self) -> Point:
        checked, total = len(self.checked), len(self.quantized)
        kernels = Counter(layer.kernel for layer in self.quantized if layer.verdict in ("not_run", "error"))
        details = [f"unchecked: {', '.join(f'{count} {name}' for name, count in kernels.items())}"] if kernels else []
        for note, count in Counter(layer.note for layer in self.layers if layer.note).items():
            details.append(f"{counted(count, 'layer')}: {note}")
        if moves := self.inspection.moves:
            details.append(f"not counted, since they only move data or are part of a layer: {counted(moves, 'node')}")
        if floats := self.inspection.float_nodes + len(self.layers) - total:
            details.append(f"not counted, since they are not quantized: {counted(floats, 'node')}")
        details += self.inspection.conversions
        if self.inspection.providers:
            details.append(f"ran on {self.inspection.providers}")
        if not self.inspection.disturbance:
            details.append("with its tensors exposed, the model gives the same outputs as untouched")
        share = f"Checked {checked:,} of {counted(total, 'layer')} ({100 * checked // max(total, 1)}%)"
        done, work = (sum(layer.multiply_adds for layer in layers) for layers in (self.checked, self.quantized))
        if work:
            hidden = any(layer.hidden and not layer.is_compared for layer in self.quantized)
            percent = min(100 * done // work, 100 - hidden)
            share += f" and {'at most ' * (hidden and done > 0)}{percent}% of the quantized multiply-adds"
        return Point("plain" if checked == total else "warn", f"{share}, on {self.inspection.inputs}.", tuple(details))

    @property
    def plots(self) -> list[Plot]:
        """A layer's number is its place in the table."""
        rows = {number: layer.metrics for number, layer in enumerate(self.layers, 1) if layer.metrics}
        series = {label: [_capped(row.get(metric, "nan")) for row in rows.values()] for metric, label in SQNR.items()}
        names = [layer_name(self.layers[number - 1]) for number in rows]
        return (
            [Plot("lines", f"SQNR by layer, in dB, cut off at {_HIGHEST_DRAWN}", "layer", list(rows), series, names)]
            if rows
            else []
        )


def models(run: Results) -> list[Model]:
    """Those on which a layer deviates come first."""
    found = (Model(inspection, run.layers(inspection), run) for inspection in run.models)
    return sorted(found, key=lambda model: all(layer.verdict != "deviates" for layer in model.layers))
