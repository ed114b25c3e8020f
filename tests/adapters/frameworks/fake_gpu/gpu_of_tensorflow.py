"""The second logical CPU plays the GPU. An op is placed there only if TensorFlow's registry has a GPU kernel for it."""

from types import SimpleNamespace

import tensorflow as tf
from pretence import NAME, WORKS, answer, replace
from tensorflow.python.eager import context
from tensorflow.python.framework import op_callbacks, op_def_library, op_def_registry
from tensorflow.python.ops import control_flow_util
from tensorflow.python.util import _pywrap_kernel_registry

STAND_IN = "CPU:1"
#: What may move to the CPU where soft placement is on: nothing that computes with the model's numbers.
ON_THE_HOST = ("Dataset", "Iterator", "Save", "Restore", "Checkpoint", "ShardedFilename", "String", "Regex")


def has_gpu_kernel(node):
    node.device = "/device:GPU:0"
    return bool(_pywrap_kernel_registry.TryFindKernelClass(node.SerializeToString()))


def eager_node(op, inputs, attributes):
    node, definition = tf.compat.v1.NodeDef(op=op), op_def_registry.get(op)
    given = dict(zip(attributes[::2], attributes[1::2], strict=True))
    for item in definition.attr:
        if given.get(item.name) is not None and item.type in ("type", "bool"):
            node.attr[item.name].CopyFrom(op_def_library.value_to_attr_value(given[item.name], item.type, item.name))
        elif item.HasField("default_value"):
            node.attr[item.name].CopyFrom(item.default_value)
    return node


def place(op, inputs, attributes, outputs, op_name=None, graph=None):
    if op_def_registry.get(op) is None or op in ("Placeholder", "Const"):
        return
    if graph is None:
        device, node = context.context().device_name, eager_node(op, inputs, attributes or ())
    elif outputs and not control_flow_util.GraphOrParentsInXlaContext(graph):  # XLA has kernels of its own
        device, node = outputs[0].op.device or context.context().device_name, outputs[0].op.node_def
    else:
        return
    if device.endswith(STAND_IN) and not has_gpu_kernel(node):
        types = [tf.as_dtype(value.type) for value in node.attr.values() if value.type]
        plumbing = any(word in op for word in ON_THE_HOST) or not any(kind.is_floating for kind in types)
        if not (tf.config.get_soft_device_placement() and plumbing):
            raise tf.errors.InvalidArgumentError(None, None, f"{op} of {types} has no GPU kernel")


def spec(real, name):
    return SimpleNamespace(device_type="GPU") if name.endswith(STAND_IN) else real(name)


replace(tf.config, "list_physical_devices", lambda real, kind: ["a GPU"] if kind == "GPU" else real(kind))
answer(tf.config.experimental, "set_memory_growth", None)
answer(tf.config.experimental, "get_device_details", {"device_name": NAME})
replace(tf, "device", lambda real, name: real(name.replace("GPU:0", STAND_IN if WORKS else "CPU:0")))
replace(tf.DeviceSpec, "from_string", spec)
op_callbacks.add_op_callback(place)
