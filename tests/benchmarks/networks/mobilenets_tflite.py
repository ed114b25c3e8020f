"""Write Keras's MobileNetV2 and V3 Small, with seeded weights, as float, int8 and 16x8 TFLite: `FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras


def seeded(build, images, **options):
    """The batch norms take the statistics of the photos, which keeps the signal alive through random weights."""
    tf_keras.utils.set_random_seed(0)
    model = build(input_shape=(224, 224, 3), weights=None, classifier_activation=None, **options)
    for layer in model.layers:
        if isinstance(layer, tf_keras.layers.BatchNormalization):
            layer.momentum = 0.0
    model(images, training=True)
    return model


def converter(model):
    function = tf.function(lambda image: model(image, training=False))
    concrete = function.get_concrete_function(tf.TensorSpec([1, 224, 224, 3], name="image"))
    return tf.lite.TFLiteConverter.from_concrete_functions([concrete])


def main(folder):
    images = np.load(folder / "photos.npy").transpose(0, 2, 3, 1)
    for name, build, options in (
        ("mobilenet_v2", tf_keras.applications.MobileNetV2, {}),
        ("mobilenet_v3", tf_keras.applications.MobileNetV3Small, {"include_preprocessing": False}),
    ):
        model = seeded(build, images, **options)
        (folder / f"{name}.tflite").write_bytes(converter(model).convert())
        quantizing = converter(model)
        quantizing.optimizations = [tf.lite.Optimize.DEFAULT]
        quantizing.representative_dataset = lambda: ([image[None]] for image in images)
        (folder / f"{name}-int8.tflite").write_bytes(quantizing.convert())
    quantizing.target_spec.supported_ops = [tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8]
    quantizing.target_spec.supported_ops += [tf.lite.OpsSet.TFLITE_BUILTINS]
    (folder / "mobilenet_v3-16x8.tflite").write_bytes(quantizing.convert())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
