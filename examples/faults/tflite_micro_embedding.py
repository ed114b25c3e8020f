# tflite-micro (0.dev20261023182759): EMBEDDING_LOOKUP dequantizes every row of a table with the scale of the first.
# LiteRT's interpreter runs the same model rightly. Its package also gives the schema.
import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from tflite_micro import runtime

codes = np.int8([[1], [3]])
by_row = schema.QuantizationParametersT(scale=[1.0, 0.5], zeroPoint=[0, 0], quantizedDimension=0)
tensors = [
    schema.TensorT(name="ids", shape=[1], type=schema.TensorType.INT32),
    schema.TensorT(name="table", shape=[2, 1], type=schema.TensorType.INT8, buffer=1, quantization=by_row),
    schema.TensorT(name="rows", shape=[1, 1], type=schema.TensorType.FLOAT32),
]
lookup = schema.BuiltinOperator.EMBEDDING_LOOKUP
graph = schema.SubGraphT(tensors, inputs=[0], outputs=[2], operators=[schema.OperatorT(inputs=[0, 1], outputs=[2])])
model = schema.ModelT(
    version=3,
    operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=lookup, builtinCode=lookup)],
    subgraphs=[graph],
    buffers=[schema.BufferT(), schema.BufferT(data=codes.ravel().view(np.uint8))],
)
builder = flatbuffers.Builder()
builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
contents, ids = bytes(builder.Output()), np.int32([1])

litert = Interpreter(model_content=contents)
litert.allocate_tensors()
litert.set_tensor(0, ids)
litert.invoke()
assert litert.get_tensor(2).item() == 3 * 0.5

micro = runtime.Interpreter.from_bytes(contents)
micro.set_input(ids, 0)
micro.invoke()
y = micro.get_output(0).item()
assert y == 3 * 0.5, f"expected 1.5, got {y}"
