from qconform.adapters.frameworks.litert import reduction
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qmean = on_micro(reduction.qmean)
qsum = on_micro(reduction.qsum)
