"""Compare real networks, plant a fault in each, and print the figures of docs/live.md: `IMAGES.npy FOLDER`.

Not part of the test suite. It needs qconform, torch, torchao, torchvision and timm, and normalized NCHW images.
"""

import copy
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import torch
from torch.ao import quantization as tq
from torch.ao.quantization import quantize_fx

from qconform import live

# Beside a CPU build of torch, torchvision's extension does not load, and its import needs these two unused ops.
for op in ("nms", "qnms"):
    torch.library.define(f"torchvision::{op}", "(Tensor dets, Tensor scores, float iou_threshold) -> Tensor")

import timm  # noqa: E402
from torchvision import models  # noqa: E402

QCONFIG = tq.QConfig(tq.MinMaxObserver.with_args(reduce_range=True), tq.default_per_channel_weight_observer)


def seeded(build, images):
    """The batch norms take the statistics of the images, which keeps the signal alive through random weights."""
    torch.manual_seed(0)
    model = build().train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    model(images)
    return model.eval()


def eager(model, images):
    model = copy.deepcopy(model)
    model.fuse_model()
    model.qconfig = QCONFIG
    tq.prepare(model, inplace=True)(images)
    return tq.convert(model)


def fx(model, images):
    prepared = quantize_fx.prepare_fx(
        copy.deepcopy(model), tq.get_default_qconfig_mapping().set_global(QCONFIG), (images,)
    )
    prepared(images)
    return quantize_fx.convert_fx(prepared)


def pt2e(model, images):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(torch.export.export(copy.deepcopy(model), (images[:2],)).module(), quantizer)
    for batch in images.split(2):
        prepared(batch)
    return convert_pt2e(prepared)


def reverse_filters(quantized, name):
    """The fault: each output channel of one conv gets the codes of another."""
    if any(
        "quantized_decomposed" in str(node.target) for node in getattr(getattr(quantized, "graph", None), "nodes", ())
    ):
        [conv] = [n for n in quantized.graph.nodes if "conv2d" in n.name and name in str(n.meta["nn_module_stack"])]
        codes = getattr(quantized, conv.args[1].args[0].target)
        codes.copy_(codes.flip(0))
        return
    layer = quantized.get_submodule(name)
    weight = layer.weight()
    grid = weight.q_per_channel_scales(), weight.q_per_channel_zero_points(), 0
    layer.set_weight_bias(torch._make_per_channel_quantized_tensor(weight.int_repr().flip(0), *grid), layer.bias())


@torch.no_grad()
def main(images, folder, wanted):
    def resnet():
        return timm.create_model("resnet18.a1_in1k", pretrained=True).eval()

    def mobilenet(build):
        return lambda: seeded(build, images)

    for name, build, quantize, layer in [
        ("resnet18", resnet, fx, "layer2.0.conv2"),
        ("resnet18", resnet, pt2e, "layer2.0.conv2"),
        ("mobilenet_v2", mobilenet(models.quantization.mobilenet_v2), eager, "features.5.conv.2"),
        ("mobilenet_v2", mobilenet(models.mobilenet_v2), fx, "features.5.conv.2"),
        ("mobilenet_v3", mobilenet(models.quantization.mobilenet_v3_large), eager, "features.5.block.3.0"),
        ("mobilenet_v3", mobilenet(models.mobilenet_v3_large), fx, "features.5.block.3.0"),
    ]:
        name = f"{name}-{quantize.__name__}"
        if wanted and name not in wanted:
            continue
        model, batches = build(), images.split(2)
        quantized = quantize(model, images)
        results = [live.compare_weights(model, quantized), live.compare_activations(model, quantized, batches)]
        start = time.process_time()
        results.append(shadow := live.compare_shadow(model, quantized, batches))
        seconds = time.process_time() - start
        reverse_filters(quantized, layer)
        faulty = live.compare_shadow(model, quantized, batches)
        for result in results:
            result.to_json(folder / f"{name}-{result.mode}.json")
        faulty.to_html(folder / f"{name}-fault.html")
        before = {row.name for row in shadow.suspects()}
        print(
            f"{name}: {[len(result.rows) for result in results]} rows, "
            f"{sum(len(result.unmatched) for result in results)} unmatched, "
            f"output {results[1]['(model)'].sqnr:.1f} dB, "
            f"lowest alone {min(row.sqnr_alone for row in shadow.rows):.1f} dB, "
            f"{len(before)} suspects, shadow {seconds:.1f} CPU s; a fault in {layer} adds the suspects "
            f"{[row.name for row in faulty.suspects() if row.name not in before]}",
            flush=True,
        )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(torch.from_numpy(np.load(sys.argv[1])), Path(sys.argv[2]), sys.argv[3:])
