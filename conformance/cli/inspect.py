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
            help="A quantized ONNX, TFLite, TorchScript or .pt2 file; or a GGUF or safetensors checkpoint.",
        ),
    ],
    inputs: options.Inputs = None,
    normalize: options.Normalize = None,
    bgr: options.Bgr = False,
    float_model: Annotated[
        Path | None,
        typer.Option(
            "--float", metavar="MODEL", help="The model before quantization, to find where the signal is lost."
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        typer.Option(
            "--target", metavar="T", help="A framework or framework/variant. Default: the runtime as it comes."
        ),
    ] = None,
    provider: options.Provider = None,
    experiments: Annotated[
        bool, typer.Option(help="Try settings that avoid a fault, and put layers back to float to rank their loss.")
    ] = True,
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
    from qconform.checkpoints.reading.paths import is_checkpoint
    from qconform.cli.display import conclude, progress_bar, say
    from qconform.run.out_folder import OutFolder

    with OutFolder(out) as folder:
        if is_checkpoint(model):
            from qconform.cli.checkpoint import inspect_checkpoint

            unused: dict[str, object] = {"--inputs": inputs, "--target": target, "--python": python, "--pin": pin}
            unused |= {"--normalize": normalize, "--bgr": bgr, "--provider": provider}
            inspect_checkpoint(model, float_model, known or [], folder, unused, strict, allow_unchecked)
        from qconform.inspection.inputs.images import Pixels
        from qconform.inspection.request import Request, inspected, opened
        from qconform.results.known import Known

        pixels = Pixels(normalize, bgr)
        request = Request(
            model, inputs or [], float_model, target or [], pixels, provider, python, pin or [], seed, install, timeout
        )
        with opened(request, Known(known or []), say) as ready:
            gates = {"strict": strict, "allow_unchecked": allow_unchecked}
            results = inspected(request, ready, progress_bar, experiments=experiments, **gates)
        conclude(results, folder)
