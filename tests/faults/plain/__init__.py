"""A right implementation of each op in plain NumPy, which imports nothing of qconform.

Each is a class of short methods, so that a fault is a class that overrides one of them.
"""

from faults.plain import (
    conv_bn,
    dynamic,
    elementwise,
    histogram,
    kernels,
    learned,
    observers,
    pooling,
    quantize,
    workflows,
)

PLAIN = {
    "quantize": quantize.Quantize,
    "dequantize": quantize.Dequantize,
    "fake_quantize": quantize.FakeQuantize,
    "qlinear": kernels.Linear,
    "qconv2d": kernels.Conv,
    "qconv_transpose2d": kernels.TransposedConv,
    "qbatch_matmul": kernels.BatchMatmul,
    "qadd": elementwise.Add,
    "qmul": elementwise.Mul,
    "qadd_scalar": elementwise.AddScalar,
    "qmul_scalar": elementwise.MulScalar,
    "requantize": elementwise.Requantize,
    "qconcat": elementwise.Concat,
    "qavg_pool2d": pooling.AveragePool,
    "qmax_pool2d": pooling.MaxPool,
    "dynamic_linear": dynamic.DynamicLinear,
    "dynamic_lstm": dynamic.DynamicLstm,
    "observe_minmax": observers.MinMax,
    "observe_ema": observers.MinMax,
    "observe_sync": observers.Synchronized,
    "observe_passive": observers.Passive,
    "observe_histogram": histogram.Histogram,
    "lsq": learned.Lsq,
    "tqt": learned.Tqt,
    "lsq_training": learned.LsqTraining,
    "tqt_training": learned.TqtTraining,
    "conv_bn": conv_bn.ConvBn,
    "fold_bn": conv_bn.FoldBn,
    "qat_parity": workflows.Parity,
    "qat_lifecycle": workflows.Lifecycle,
    "qat_training": workflows.Training,
    "export": workflows.Export,
}


def changed(op, *changes):
    """The op's class, with the methods of `changes` in place of the plain ones."""
    return type(op, (*changes, PLAIN[op]), {})


def implementation(op, *changes):
    """The same as a function from the op's arguments to its outputs."""
    call = changed(op, *changes)
    return lambda **arguments: call(**arguments).outputs()
