from qconform.adapters.frameworks.litert import pooling
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qavg_pool2d = on_micro(pooling.qavg_pool2d)
qmax_pool2d = on_micro(pooling.qmax_pool2d)
