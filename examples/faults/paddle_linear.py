# paddle/onednn (paddle 3.3.1): oneDNN's int8 passes quantize a Linear's weights again, with a scale for each output.
# The weights are stored [in, out], but each scale is measured on `in` values in a row of memory, and not on that
# output's column. A column is so clipped to the largest of other weights.
import tempfile

import numpy as np
import paddle
from paddle import inference, nn
from paddle.quantization import ImperativeQuantAware

x = np.float32([[1, 0]])
model = nn.Sequential(nn.Linear(2, 2))
model[0].weight.set_value(np.float32([[0.5, 1], [0.25, 0]]))
workflow = ImperativeQuantAware(onnx_format=True)
workflow.quantize(model)
for _ in range(5):  # the observers settle
    model(paddle.to_tensor(x))
model.eval()
expected = model(paddle.to_tensor(x)).numpy()[0, 1]

with tempfile.TemporaryDirectory() as folder:
    workflow.save_quantized_model(model, f"{folder}/model", [paddle.static.InputSpec([1, 2], "float32")])
    config = inference.Config(f"{folder}/model.pdmodel", f"{folder}/model.pdiparams")
    config.disable_glog_info()
    config.enable_onednn()
    config.enable_onednn_int8()
    [y] = inference.create_predictor(config).run([paddle.to_tensor(x)])

y = y.numpy()[0, 1]
assert abs(y - expected) < 0.02, f"expected {expected:.2f}, got {y:.2f}"
