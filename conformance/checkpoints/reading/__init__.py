"""The tensors of GGUF and safetensors files, each read when it is asked for."""
