# paddle/onednn (paddle 3.3.1, AVX2), found by qconform's case kernels/linear-float-bias-int8.
# Cause: The weights, stored [k, out], are quantized again per output channel, but each scale is measured on k
# values in a row of memory and not on that channel's column, so weights are clipped to the wrong maximum.
import io
import itertools
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
import paddle
from paddle import inference
from paddle.base import core


def start(device):
    facts = {"version": paddle.__version__}
    paddle.set_device("gpu:0" if device == "cuda" else "cpu")
    return facts


def _middle(dtype):
    return 128 if dtype == "uint8" else 0


def as_codes(values, dtype):
    return (values.astype(np.int16) + _middle(dtype) - _middle(values.dtype.name)).astype(dtype)


@dataclass(frozen=True)
class Codes:
    scale: object
    zero_point: object
    dtype: object
    values: object

    @classmethod
    def of(cls, scale, zero_point, dtype, values=()):
        scales, zero_points = np.broadcast_arrays(np.squeeze(scale), np.squeeze(zero_point))
        return cls(scales.astype(np.float32), zero_points.astype(np.int32), dtype, np.asarray(values, dtype))

    @property
    def symmetric(self):
        return not self.to("int8").zero_point.any()

    def to(self, dtype):
        shift = _middle(dtype) - _middle(self.dtype)
        return Codes(self.scale, np.asarray(self.zero_point + shift), dtype, as_codes(self.values, dtype))


def _pair(value):
    numbers = np.ravel(value).tolist()
    return (numbers[0], numbers[-1])


class Kernel:
    def __init__(self, arguments, other_types=()):
        self.w_dtype = arguments.get("w_dtype") or arguments["b_dtype"]
        for _dtype, _what in ((arguments["dtype"], "activations"), (self.w_dtype, "weights")):
            pass
        self.x, self.w = (
            Codes.of(arguments[f"{name}_scale"], arguments[f"{name}_zero_point"], codes.dtype.name, codes)
            for name, codes in ((name, arguments[name]) for name in ("xw" if "x" in arguments else "ab"))
        )
        self.y = Codes.of(arguments["y_scale"], arguments["y_zero_point"], arguments["dtype"])
        self.bias = arguments.get("bias")
        self.float_bias = arguments.get("float_bias")
        self.relu = arguments["relu"]
        self.qmin = arguments["qmin"]
        self.qmax = arguments["qmax"]
        self.threads = arguments["threads"]
        self.channels_last = arguments.get("channels_last", False)
        self.groups = arguments.get("groups", 1)
        self.stride, self.dilation = (_pair(arguments.get("stride", 1)), _pair(arguments.get("dilation", 1)))
        self.output_padding = _pair(arguments.get("output_padding", 0))
        top, left, bottom, right = (np.ravel(arguments.get("padding", 0)).tolist() * 4)[:4]
        self.before = (top, left)
        self.after = (bottom, right)
        self.transposed = "output_padding" in arguments
        shape = self.w.values.shape
        self.outputs = shape[-1] if "b" in arguments else shape[1] * self.groups if self.transposed else shape[0]

    @property
    def real_bias(self):
        return self.float_bias if self.bias is None else self.bias.astype(np.float32) * self.bias_scale

    @property
    def clamps(self):
        limits = np.iinfo(self.y.dtype)
        return (self.qmin, self.qmax) != (limits.min, limits.max)

    def require_whole_range(self):
        pass


def _supported(call, arguments):
    kernel = Kernel(arguments)
    kernel.require_whole_range()
    return kernel


_TYPES = core.VarDesc.VarType

_TENSOR_TYPES = {"float32": _TYPES.FP32, "int8": _TYPES.INT8}


class Model:
    def __init__(self):
        self.feeds = {}
        self._constants = {}
        self._program = core.ProgramDesc()
        self._block = self._program.block(0)
        self._names = (f"v{number}" for number in itertools.count())
        for name, kind in (("feed", _TYPES.FEED_MINIBATCH), ("fetch", _TYPES.FETCH_LIST)):
            holder = self._block.var(name.encode())
            holder.set_type(kind)
            holder.set_persistable(True)

    def _variable(self, like, *, persistable=False):
        name = next(self._names)
        variable = self._block.var(name.encode())
        variable.set_type(_TYPES.DENSE_TENSOR)
        variable.set_dtype(_TENSOR_TYPES[like.dtype.name])
        variable.set_shape(list(like.shape))
        variable.set_persistable(persistable)
        return name

    def _append(self, kind, inputs, output, attributes):
        op = self._block.append_op()
        op.set_type(kind)
        for slot, name in inputs.items():
            op.set_input(slot, [name])
        op.set_output(output[0], [output[1]])
        for key, value in attributes.items():
            op._set_attr(key, value)
        op.check_attrs()
        return op

    def op(self, kind, inputs, slot="Out", **attributes):
        name = self._variable(np.zeros((), np.float32))
        self._append(kind, inputs, (slot, name), attributes).infer_shape(self._block)
        return name

    def fed(self, values):
        name = self._variable(values)
        self._append("feed", {"X": "feed"}, ("Out", name), {"col": len(self.feeds)})
        self.feeds[name] = np.ascontiguousarray(values)
        return name

    def constant(self, values):
        stored = np.ascontiguousarray(values)
        name = self._variable(stored, persistable=True)
        self._constants[name] = stored
        return name

    def _linear(self, kind, value, threshold, axis):
        grid = {"Scale": self.constant(threshold), "ZeroPoint": self.constant(np.zeros_like(threshold))}
        return self.op(kind, {"X": value, **grid}, "Y", bit_length=8, quant_axis=axis)

    def activation(self, value, threshold):
        return self._linear("dequantize_linear", self._linear("quantize_linear", value, threshold, -1), threshold, -1)

    def weights(self, codes, threshold, axis):
        return self._linear("dequantize_linear", self.constant(codes), threshold, axis if threshold.ndim else -1)

    def serialize(self, output):
        self._append("fetch", {"X": output}, ("Out", "fetch"), {"col": 0})
        self._program._set_version()
        parameters = io.BytesIO()
        for name in sorted(self._constants):
            tensor = core.DenseTensor()
            tensor.set(self._constants[name], core.CPUPlace())
            paddle.save(tensor, parameters, use_binary_format=True)
        return (self._program.serialize_to_string(), parameters.getvalue())


def threshold(scale, qmax):
    return np.asarray(scale * np.float32(qmax), np.float32)


def _input(model, codes):
    real = codes.to("int8").values.astype(np.float32) * codes.scale
    return model.activation(model.fed(real), threshold(codes.scale, 127))


def run(call, model, output, kernel, codes, threads=1):
    fetched = model.op("assign", {"X": output})
    program, parameters = model.serialize(fetched)
    config = inference.Config()
    config.set_model_buffer(program, len(program), parameters, len(parameters))
    config.disable_glog_info()
    config.set_cpu_math_library_num_threads(threads)
    config.enable_onednn()
    config.enable_onednn_int8()
    config.delete_pass("cpu_quantize_squash_pass")
    predictor = inference.create_predictor(config)
    ran = []

    def note(op, name, tensor):
        ran.append((op, tensor.dtype.name.lower()))

    predictor.register_output_hook(note)
    for name, values in model.feeds.items():
        predictor.get_input_handle(name).copy_from_cpu(values)
    predictor.run()
    return np.array(predictor.get_output_handle(fetched).copy_to_cpu())


def _codes(real, scale):
    steps = real.astype(np.float64) / scale
    return np.rint(steps).astype(np.int8)


def _output(call, model, kernel, y, op):
    scale = kernel.y.scale
    y = model.activation(y, threshold(scale, 127))
    real = run(call, model, y, op, "uint8" if kernel.relu else "int8", kernel.threads)
    return {"y": as_codes(_codes(real, scale), kernel.y.dtype)}


def qlinear(call, **arguments):
    kernel, model = (_supported(call, arguments), Model())
    x, w = (_input(model, kernel.x), kernel.w.to("int8"))
    y = model.op("matmul_v2", {"X": x, "Y": model.weights(w.values.T, threshold(w.scale, 127), axis=1)})
    if kernel.real_bias is not None:
        y = model.op("elementwise_add", {"X": y, "Y": model.constant(kernel.real_bias)}, axis=1)
    return _output(call, model, kernel, y, "fc")


start("cpu")
outputs = qlinear(
    SimpleNamespace(variant="onednn", device="cpu"),
    x=np.array([[9, 9]], np.int8),
    w=np.array([[4, -1], [-4, 1]], np.int8),
    bias=None,
    float_bias=np.array([-0.259435, -0.41669387], np.float32),
    x_scale=0.053,
    x_zero_point=0,
    w_scale=0.011,
    y_scale=0.00583,
    y_zero_point=0,
    dtype="int8",
    w_zero_point=0,
    relu=False,
    w_dtype="int8",
    qmin=-128,
    qmax=127,
    threads=1,
)
y = np.asarray(outputs["y"])
assert y[0, 1] == -74, f"expected -74, got {y[0, 1]!s}"
