"""Layers and whole models, through the workflows that train and convert them."""

from qconform.adapters.api import needs

needs("tensorflow_model_optimization")
