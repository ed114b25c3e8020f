import pytest

from support import causes, has_vnni, one

TARGET = "paddle/onednn"
OPS = ["qlinear", "qconv2d", "qbatch_matmul"]


@pytest.mark.parametrize("op", OPS)
def test_every_difference_is_explained(suite, op):
    ran = [r for r in suite.results if (r.op, r.target) == (op, TARGET) and r.verdict != "unsupported"]
    assert ran
    assert [r.case for r in ran if r.verdict in ("convention", "deviates") and not r.explanation] == []
    assert [r.case for r in ran if r.verdict != "exact" and not r.known] == []


def test_faults_of_the_passes_show_on_any_cpu(suite):
    assert "weight-scales-from-memory-chunks" in causes(suite, "qlinear", TARGET)
    square = one(suite, "symmetric_kernels/linear-per-channel-k5", TARGET)
    assert "square-weights-scaled-along-inputs" in square.explanation


def test_convolutions_get_new_weights(suite):
    found = causes(suite, "qconv2d", TARGET)
    assert ("weights-requantized-per-channel" if has_vnni(suite, TARGET) else "weights-halved") in found


def test_other_variants_declare_that_they_have_no_kernels(suite):
    assert {r.verdict for r in suite.results if r.op in OPS and r.target == "paddle/ptq"} == {"unsupported"}


def test_a_layer_without_a_bias_shows_its_float_fallback(suite):
    result = one(suite, "kernels/three-resolvers", TARGET)
    assert (result.verdict, result.known) == ("error", True)
    assert "no fc wrote int8 codes; what ran is mul to float32" in result.message
