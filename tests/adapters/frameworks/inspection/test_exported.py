"""`inspect` on the `.pt2` files of torch.export."""

import json
import pickle
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

from qconform.base.errors import UserError

IMAGES = [{"x": np.random.default_rng(0).normal(size=(5, 3, 8, 8)).astype(np.float32)}]


@pytest.fixture(scope="module")
def programs(runtimes, tmp_path_factory):
    made, script = tmp_path_factory.mktemp("programs"), Path(__file__).with_name("models") / "with_pt2e.py"
    subprocess.run([runtimes.settings.locations["torch"].python, script, made], check=True)
    return made


def test_every_quantized_layer_is_checked_and_the_coarse_one_is_named(inspect, programs):
    found = inspect(programs / "cnn.pt2", original=programs / "cnn-float.pt2", runs=IMAGES, experiments=True)
    assert found.status == 0, found.reasons
    assert all(found.layers[name].in_float for name in found.having("not_run"))
    assert {"stem.0", "branch", "add", "spiky", "average", "fc"} <= found.layers.keys()
    assert found.layers["stem.0"].multiply_adds == 5 * 8 * 8 * 8 * 27
    assert found.sqnr("alone")["stem.0"] > 30
    [blamed] = [name for name, layer in found.layers.items() if layer.in_float_by]
    assert blamed in ("spiky", "average")  # they share the coarse grid


def test_dynamic_quantization_runs_at_another_length(inspect, programs):
    runs = [{"tokens": np.arange(26).reshape(2, 13)}]
    found = inspect(programs / "attention.pt2", original=programs / "attention-float.pt2", runs=runs)
    assert found.status == 0, found.reasons
    assert all(25 < found.sqnr("alone")[name] < 70 for name in ("qkv", "out"))


def test_a_wrong_output_is_blamed_on_its_layer(inspect, programs):
    def tamper(function, arguments, answer):
        for node in answer.nodes if function == "trace" else ():
            if node.name == "spiky":
                node.formulas[0].y.values = node.formulas[0].y.values ^ np.uint8(2)

    found = inspect(programs / "cnn.pt2", runs=IMAGES, tamper=tamper)
    assert (found.status, found.having("deviates")) == (1, ["spiky"])


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def changed(source, path, changes):
    """A copy in which each member whose name ends as a key of `changes` has gone through that function."""
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            change = next((change for end, change in changes.items() if name.endswith(end)), bytes)
            new.writestr(name, change(old.read(name)))
    return path


def test_no_pickle_guard_or_size_in_the_file_runs_code(inspect, programs, tmp_path):
    mark = tmp_path / "mark"
    code, payload = f"open({str(mark)!r}, 'w')", pickle.dumps(Touch(mark))

    def with_code(text):
        return json.dumps(
            json.loads(text.replace(b"Symbol(", f"{code} and Symbol(".encode())) | {"guards_code": [code]}
        )

    ignored = {"sample_inputs/model.pt": lambda _: payload, "models/model.json": with_code}
    assert inspect(changed(programs / "cnn.pt2", tmp_path / "a.pt2", ignored), runs=IMAGES).status == 0

    pickled = {
        "weights_config.json": lambda text: text.replace(b'"use_pickle": false', b'"use_pickle": true', 1),
        "weight_0": lambda _: payload,
    }
    with pytest.raises(UserError, match="is a pickle"):
        inspect(changed(programs / "cnn.pt2", tmp_path / "b.pt2", pickled))
    assert not mark.exists()


@pytest.mark.parametrize("target", ["torch.ops.aten.from_file.default", "torch.save", "_operator.attrgetter"])
def test_only_ops_on_tensors_are_called(inspect, programs, tmp_path, target):
    swap = {"models/model.json": lambda text: text.replace(b"torch.ops.aten.linear.default", target.encode())}
    with pytest.raises(UserError, match="none of torch's ops"):
        inspect(changed(programs / "cnn.pt2", tmp_path / "c.pt2", swap))


def test_a_layer_whose_dequantizer_the_reference_lacks_does_not_pass_as_float(inspect, programs):
    found = inspect(programs / "halved.pt2")
    assert (found.status, found.having("not_run")) == (2, ["linear"])
