"""What `qconform inspect` makes of a user's files before any runtime sees them."""

from pathlib import Path

import numpy as np
import pytest

from qconform.adapters.inspection.records import Port
from qconform.base.errors import UserError
from qconform.inspection.inputs import random_samples, read_samples
from qconform.inspection.model import ONNX, TFLITE, TORCHSCRIPT, format_of, targets_for

IMAGE, MASK = Port("image", "float32", ["batch", 2]), Port("mask", "int64", [1])
X, M = np.float32([[1, 2]]), np.int64([1])


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = {"x": X, "image": X, "mask": M, "a=b": X, "double": np.float64(X), "wide": np.float32([[1, 2, 3]])}
    arrays |= {"stack": np.stack([X, 2 * X]), "swapped": X.astype(">f4"), "empty": X[:0], "masks": np.int64([1, 0])}
    for name, values in arrays.items():
        np.save(f"{name}.npy", values)
    np.savez("both.npz", mask=M, image=X)
    np.savez_compressed("unnamed.npz", X)
    np.savez("misnamed.npz", img=X)


@pytest.mark.parametrize(
    "source", ["x.npy", "image=x.npy", "a=b.npy", "unnamed.npz", "image=misnamed.npz", "swapped.npy"]
)
def test_one_input(source):
    [feeds] = read_samples([source], [IMAGE]).runs
    assert (feeds["image"].tolist(), feeds["image"].dtype) == ([[1, 2]], np.float32)


@pytest.mark.parametrize("sources", [["both.npz"], ["mask.npy", "image.npy"], ["mask=mask.npy", "image=x.npy"]])
def test_several_inputs_come_in_the_order_of_the_model(sources):
    [feeds] = read_samples(sources, [IMAGE, MASK]).runs
    assert [(name, values.tolist()) for name, values in feeds.items()] == [("image", [[1, 2]]), ("mask", [1])]


def test_several_samples():
    runs = read_samples(["stack.npy", "x.npy"], [IMAGE]).runs
    assert [feeds["image"].tolist() for feeds in runs] == [[[1, 2]], [[2, 4]], [[1, 2]]]


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["image=double.npy"], r"double.npy: image is float64, but the model takes image: float32 \[batch, 2\]"),
        (["image=wide.npy"], r"image has shape \[1, 3\], but the model takes image: float32 \[batch, 2\]"),
        (["mask=masks.npy"], "stack them along a new first axis"),
        (["image=empty.npy"], "is empty"),
        (["misnamed.npz"], "'img' is not the name of an input; the model takes image: .* and mask: int64"),
        (["x.npy"], "say which input this is"),
        (["image.npy"], "nothing is given for mask"),
        (["both.npz", "image.npy"], r"differ \(2 for image, 1 for mask\)"),
        (["image=both.npz"], "holds 2 arrays"),
        (["gone.npy"], "gone.npy: No such file"),
    ],
)
def test_wrong_inputs_are_told_what_the_model_expects(sources, message):
    with pytest.raises(UserError, match=message):
        read_samples(sources, [IMAGE, MASK])


def test_pickles_and_cut_off_files_are_refused():
    class Trap:
        def __reduce__(self):
            return Path.touch, (Path("sprung"),)

    np.save("object.npy", np.array([Trap()]))
    np.savez("object.npz", image=np.array([Trap()]))
    np.array([Trap()]).dump("pickle.npy")
    for name in ("x.npy", "both.npz"):
        Path(name).write_bytes(Path(name).read_bytes()[:-3])
    for name in ("object.npy", "object.npz", "pickle.npy", "x.npy", "both.npz"):
        with pytest.raises(UserError, match=f"{name}: is not a whole .npy or .npz file"):
            read_samples([name], [IMAGE])
    assert not Path("sprung").exists()


def test_random_inputs_follow_the_seed_and_say_so():
    first, again, other = (random_samples(Path("m"), [IMAGE, MASK], seed) for seed in (1, 1, 2))
    assert first.runs[0]["image"].tolist() == again.runs[0]["image"].tolist() != other.runs[0]["image"].tolist()
    assert (first.runs[0]["image"].shape, first.runs[0]["mask"].dtype) == ((1, 2), np.int64)
    assert "random inputs (seed 1, and a size of 1 where one is free)" in first.origin


def test_the_format_comes_from_the_contents():
    for head, kind in ((b"\x08\x0a", ONNX), (b"\x1c\0\0\0TFL3", TFLITE), (b"PK\3\4", TORCHSCRIPT)):
        Path("model.bin").write_bytes(head)
        assert format_of(Path("model.bin")) == kind
    Path("empty.onnx").touch()
    for name, message in (("empty.onnx", "it is empty"), ("x.npy", "is not an ONNX, TFLite or"), (".", "directory")):
        with pytest.raises(UserError, match=message):
            format_of(Path(name))


def test_only_targets_that_load_the_format_are_chosen():
    def names(kind, *given):
        return [target.name for target in targets_for(Path("m"), kind, given)]

    assert names(TFLITE) == ["litert/xnnpack"]
    assert names(TORCHSCRIPT, "torch") == ["torch/x86", "torch/fbgemm", "torch/onednn", "torch/qnnpack"]
    with pytest.raises(UserError, match="torch cannot run m, which is ONNX; choose from onnxruntime/optimized"):
        names(ONNX, "torch")


def test_a_tflite_file_over_2_gb_is_refused():
    with Path("big.tflite").open("wb") as file:
        file.write(b"\0\0\0\0TFL3")
        file.truncate(2**31 + 9)  # sparse, so it takes no room
    with pytest.raises(UserError, match=r"big\.tflite: is a TFLite file of over 2 GB"):
        format_of(Path("big.tflite"))
