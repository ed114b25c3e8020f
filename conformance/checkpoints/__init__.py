"""`inspect` for the weights of a language model, in GGUF or safetensors files. It needs no runtime."""
