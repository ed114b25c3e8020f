from qconform.adapters.frameworks.litert import elementwise
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qadd = on_micro(elementwise.qadd)
qmul = on_micro(elementwise.qmul)
