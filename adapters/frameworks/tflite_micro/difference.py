from functools import partial

from qconform.adapters.frameworks.litert import difference, elementwise
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qsub = on_micro(difference.qsub)
qsquared_difference = on_micro(partial(elementwise.binary, name="SQUARED_DIFFERENCE"))
