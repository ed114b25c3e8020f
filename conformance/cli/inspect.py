"""`qconform inspect`."""

from pathlib import Path
from typing import Annotated

import typer

from qconform.base import defaults
from qconform.cli import options


def inspect(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="A quantized ONNX, TFLite or TorchScript file; or a checkpoint: GGUF, safetensors, or their folder.",
        ),
    ],
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--inputs",
            metavar="[NAME=]FILE",
            help="A .npy file, or a .npz file with the inputs by name. Repeatable. Default: seeded random inputs.",
        ),
    ] = None,
    float_model: Annotated[
        Path | None,
        typer.Option("--float", metavar="MODEL", help="The model before quantization, for each layer's SQNR."),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="T", help="A framework or framework/variant. Default: the runtime as it comes."
        ),
    ] = None,
    strict: Annotated[
        bool, typer.Option("--strict", help="Exit 1 on any layer that deviates, even if --known accepts it.")
    ] = False,
    allow_unchecked: Annotated[
        bool,
        typer.Option("--allow-unchecked", help="Let a model pass although some quantized layers were not checked."),
    ] = False,
    install: options.Install = False,
    python: options.Python = None,
    pin: options.Pins = None,
    known: options.KnownFiles = None,
    seed: Annotated[int, typer.Option(help="Varies the random inputs.")] = 0,
    timeout: Annotated[
        float, typer.Option(metavar="SECONDS", min=0.001, max=1e6, help="The limit for one run of the model.")
    ] = defaults.TIMEOUT,
    out: options.Out = defaults.OUT,
) -> None:
    """Run your model, and say which layer is wrong and why.

    Exits 0 if every quantized layer was checked and is right, 1 if a layer or the file is wrong, and 2 on bad input or
    if a quantized layer could not be checked.
    """
    import contextlib

    from msgspec.structs import replace

    from qconform.base.errors import UserError
    from qconform.checkpoints.paths import is_checkpoint
    from qconform.cli.display import conclude, progress_bar, say
    from qconform.inspection.examine import assemble, examine
    from qconform.inspection.inputs import random_samples, read_samples
    from qconform.inspection.model import format_of, targets_for
    from qconform.inspection.runtime import Runtime
    from qconform.results.known import Known
    from qconform.run.executor import Settings
    from qconform.run.out_folder import OutFolder
    from qconform.run.session import Session
    from qconform.targets.environments.locate import locate

    given = {"--inputs": inputs, "--float": [float_model], "--python": [python], "--pin": pin, "--seed": [seed]}
    words = [word for flag, values in given.items() for value in values or [] if value for word in (flag, str(value))]
    with OutFolder(out) as folder:
        if is_checkpoint(model):
            from qconform.cli.checkpoint import inspect_checkpoint

            unused = {"--inputs": inputs, "--target": target, "--python": python, "--pin": pin}
            inspect_checkpoint(model, float_model, known or [], folder, unused, strict, allow_unchecked)
        kind = format_of(model)
        if float_model and format_of(float_model) != kind:
            raise UserError(f"--float: {float_model} is not {kind}, as {model} is; export both in one format")
        targets, accepted = targets_for(model, kind, target or []), Known(known or [])
        locations = locate(list(dict.fromkeys(t.framework for t in targets)), "cpu", pin or [], python, install, say)
        inspections, layers = [], []
        with contextlib.closing(Session(Settings(locations, seed=seed, timeout=timeout), accepted)) as session:
            outline = Runtime(session, targets[0], model, kind).read()
            samples = read_samples(inputs, outline.inputs) if inputs else random_samples(model, outline.inputs, seed)
            with progress_bar(len(targets) * len(samples.runs)) as advance:
                for chosen in targets:
                    runtime = Runtime(session, chosen, model, kind)
                    twin = Runtime(session, chosen, float_model, kind) if float_model else None
                    command = ["inspect", str(model), *words, "--target", chosen.name]
                    inspection, own = examine(runtime, outline, samples, twin, command, advance)
                    inspections.append(replace(inspection, strict=strict, allow_unchecked=allow_unchecked))
                    layers += own
            infos = {chosen.name: session.info(chosen.framework) for chosen in targets}
        conclude(assemble(inspections, layers, infos), folder)
