from __future__ import annotations

from qconform.adapters.frameworks.litert import softmax
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qsoftmax = on_micro(softmax.qsoftmax)
