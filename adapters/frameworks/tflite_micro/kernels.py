from qconform.adapters.frameworks.litert import kernels
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qlinear = on_micro(kernels.qlinear)
qconv2d = on_micro(kernels.qconv2d)
qconv_transpose2d = on_micro(kernels.qconv_transpose2d)
qbatch_matmul = on_micro(kernels.qbatch_matmul)
