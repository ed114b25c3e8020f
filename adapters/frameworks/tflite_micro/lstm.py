from qconform.adapters.frameworks.litert import lstm
from qconform.adapters.frameworks.tflite_micro.interpreter import on_micro

qlstm = on_micro(lstm.integer_lstm)
