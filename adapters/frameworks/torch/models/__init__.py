"""Layers and whole models, through the workflows that train and convert them."""
