from support import one

QAT = "paddle/qat"


def test_training_and_conversion_are_both_explained(suite):
    result = one(suite, "qat_parity/default-conv-bn-linear", QAT)
    assert (result.verdict, result.known) == ("deviates", True)
    assert result.message.startswith("first departs at float/conv.running_var")
    due = {"average-starts-with-phantom-batch", "weights-quantized-anew", "linear-scales-from-memory-chunks"}
    assert due <= set(result.explanation)


def test_a_switch_that_it_lacks_is_unchecked_and_no_fault(suite):
    result = one(suite, "qat_lifecycle/default-conv-bn-linear", QAT)
    assert (result.verdict, "disabled_observer_moved" in result.unchecked) == ("exact", True)


def test_the_regressor_learns_but_its_file_keeps_the_floats(suite):
    result = one(suite, "qat_training/regressor-mlp", QAT)
    assert "weights-saved-as-floats" in result.explanation
    assert result.metrics["error"] < 1.5 * result.metrics["float_error"]
    assert result.metrics["size_ratio"] >= 1


def test_the_predictor_runs_a_trained_model_and_fails_on_a_calibrated_one(suite):
    case = "export/to-paddle-inference-conv-bn-linear"
    assert one(suite, case, QAT).verdict in ("exact", "close")
    calibrated = one(suite, case, "paddle/ptq")
    assert (calibrated.verdict, calibrated.known) == ("error", True)
