import pytest

from support import one

EAGER = "tensorflow/eager"


def test_the_default_scheme_departs_first_at_the_unfolded_weights(suite):
    result = one(suite, "qat_parity/default-conv-bn-linear", EAGER)
    assert result.verdict == "convention"
    assert result.explanation == ["average-starts-at-six", "unfolded-weights-quantized"]
    assert result.message.startswith("first departs at on/conv.w_scale")


def test_an_untrainable_observer_goes_on_moving(suite):
    result = one(suite, "qat_lifecycle/default-conv-bn-linear", EAGER)
    assert (result.verdict, result.explanation) == ("deviates", ["disabling-ignored"])
    assert result.worst.output == "disabled_observer_moved"


def test_the_regressor_learns_and_its_converted_file_shrinks(suite):
    result = one(suite, "qat_training/regressor-mlp", EAGER)
    assert result.verdict == "close"
    assert 0.25 < result.metrics["size_ratio"] < 0.5


def test_litert_runs_the_exported_model_as_keras_did_but_for_the_bias(suite):
    result = one(suite, "export/to-tflite-conv-bn-linear", EAGER)
    assert result.verdict in ("exact", "close") or result.explanation == ["integer-bias"]


@pytest.mark.parametrize("target", ["tensorflow/xla", "tensorflow/composed"])
def test_other_variants_do_not_train_the_default_model_again(suite, target):
    assert one(suite, "qat_training/regressor-mlp", target).verdict == "unsupported"
