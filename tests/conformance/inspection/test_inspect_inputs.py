"""What `qconform inspect` makes of a user's files before any runtime sees them."""

import io
import tracemalloc
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

from qconform.adapters.inspection.records import Port
from qconform.base.errors import UserError
from qconform.inspection.inputs.images import Pixels
from qconform.inspection.inputs.samples import random_samples, read_samples
from qconform.inspection.model import ONNX, TFLITE, TORCHSCRIPT, format_of, targets_for
from qconform.targets.manifest import Framework, Manifest, frameworks

IMAGE, MASK = Port("image", "float32", ["batch", 2]), Port("mask", "int64", [1])
X, M = np.float32([[1, 2]]), np.int64([1])


def read(sources, ports, *pixels):
    return read_samples(sources, ports, Path(), Pixels(*pixels))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    arrays = {"x": X, "image": X, "mask": M, "a=b": X, "double": np.float64(X), "wide": np.float32([[1, 2, 3]])}
    arrays |= {"stack": np.stack([X, 2 * X]), "swapped": X.astype(">f4"), "empty": X[:0], "masks": np.int64([1, 0])}
    arrays |= {"halves": np.float64([0.5]), "huge": np.float64([[1e300, 0]]), "row": X[0], "ids": np.int32([1])}
    for name, values in arrays.items():
        np.save(f"{name}.npy", values)
    np.savez("both.npz", mask=M, image=X)
    np.savez_compressed("unnamed.npz", X)
    np.savez("misnamed.npz", img=X)


@pytest.mark.parametrize(
    "source", ["x.npy", "image=x.npy", "a=b.npy", "unnamed.npz", "image=misnamed.npz", "swapped.npy"]
)
def test_one_input(source):
    [feeds] = read([source], [IMAGE])
    assert (feeds["image"].tolist(), feeds["image"].dtype) == ([[1, 2]], np.float32)


@pytest.mark.parametrize("sources", [["both.npz"], ["mask.npy", "image.npy"], ["mask=mask.npy", "image=x.npy"]])
def test_several_inputs_come_in_the_order_of_the_model(sources):
    [feeds] = read(sources, [IMAGE, MASK])
    assert [(name, values.tolist()) for name, values in feeds.items()] == [("image", [[1, 2]]), ("mask", [1])]


def test_several_samples():
    runs = read(["stack.npy", "x.npy"], [IMAGE])
    assert [feeds["image"].tolist() for feeds in runs] == [[[1, 2]], [[2, 4]], [[1, 2]]]


@pytest.mark.parametrize(
    ("sources", "message"),
    [
        (["image=wide.npy"], r"image has shape \[1, 3\]; the model takes image: float32 \[batch, 2\]"),
        (["mask=halves.npy"], "mask is float64, with values that int64 does not hold"),
        (["image=huge.npy"], "has values beyond float32"),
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
        read(sources, [IMAGE, MASK])


def test_what_is_converted_is_said():
    samples = read(["image=double.npy", "image=row.npy", "mask=ids.npy", "mask=mask.npy"], [IMAGE, MASK])
    assert [(x.dtype, x.tolist()) for feeds in samples for x in feeds.values()] == [
        (X.dtype, [[1, 2]]),
        (M.dtype, [1]),
    ] * 2
    assert samples.conversions == [
        "image: converted from float64 to float32",
        "image: given a batch axis",
        "mask: converted from int32 to int64",
    ]


def test_a_batch_is_cut_to_the_size_that_the_model_takes():
    assert [feeds["mask"].tolist() for feeds in read(["masks.npy"], [MASK])] == [[1], [0]]


def test_an_empty_input_needs_one_that_is_not():
    assert read(["image=empty.npy", "mask.npy"], [IMAGE, MASK])[0]["image"].shape == (0, 2)
    with pytest.raises(UserError, match="is empty"):
        read(["empty.npy"], [IMAGE])


def test_real_values_for_a_quantized_input():
    codes = Port("codes", "int8", [1, 2], scale=0.4, zero_point=-3)
    samples = read(["x.npy"], [codes])
    assert (samples[0]["codes"].tolist(), samples[0]["codes"].dtype) == ([[-1, 2]], np.int8)
    assert samples.conversions == ["codes: quantized to int8 with scale 0.4 and zero point -3"]
    for values, advice in ((np.float32([[100, 0]]), "if they are codes"), (np.uint8([[1, 2]]), "give codes as int8")):
        np.save("unclear.npy", values)
        with pytest.raises(UserError, match=advice):
            read(["unclear.npy"], [codes])


def test_a_folder_is_read_in_the_order_of_its_numbers():
    Path("set").mkdir()
    Path("set/labels.txt").touch()
    for number in (10, 2):
        np.save(f"set/image_{number}.npy", X * number)
        np.save(f"set/mask_{number}.npy", M * number)
    samples = read(["set"], [IMAGE, MASK])
    assert [(feeds["image"][0, 0], feeds["mask"][0]) for feeds in samples] == [(2, 2), (10, 10)]
    assert samples.conversions == ["set: left out 1 other file, such as labels.txt"]


def test_the_test_data_of_onnx():
    folder = Path("model/test_data_set_0")
    folder.mkdir(parents=True)
    for name, values in {"input_0": X, "input_1": M, "output_0": X}.items():
        onnx.save_tensor(onnx.numpy_helper.from_array(values), folder / f"{name}.pb")
    [feeds] = read(["model"], [IMAGE, MASK])
    assert [values.tolist() for values in feeds.values()] == [[[1, 2]], [1]]
    (folder / "input_0.pb").write_bytes(b"\xff" * 9)
    with pytest.raises(UserError, match="is not a whole ONNX tensor"):
        read(["model"], [IMAGE, MASK])


def test_a_large_archive_is_read_one_sample_at_a_time():
    rows = np.arange(8, dtype=np.float32)[:, None, None] * np.ones((1, 2**18), np.float32)
    np.savez_compressed("large.npz", x=rows)
    tracemalloc.start()
    firsts = [feeds["x"][0, 0] for feeds in read(["large.npz"], [Port("x", "float32", [1, 2**18])])]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (firsts, peak < rows.nbytes / 2) == (list(range(8)), True)


@pytest.mark.parametrize(
    ("port", "pixels", "first"),
    [
        (Port("x", "float32", [1, 3, 2, 4]), ["0..1"], [1, 0.2, 0]),
        (Port("x", "float32", ["n", 2, 4, 3]), ["-1..1", True], [-1, -0.6, 1]),
        (Port("x", "float32", [1, 2, 4, 3]), ["0,0.1,0/1,0.5,1"], [1, 0.2, 0]),
        (Port("x", "uint8", [1, 2, 4, 3]), [], [255, 51, 0]),
        (Port("x", "int8", [1, 2, 4, 3], scale=1 / 255, zero_point=-128), ["0..1"], [127, -77, -128]),
    ],
)
def test_an_image_takes_the_layout_and_size_of_the_input(port, pixels, first):
    Image.new("RGBA", (9, 9), (255, 51, 0, 255)).save("orange.PNG")
    [feeds] = samples = read(["orange.PNG"], [port], *pixels)
    assert (feeds["x"].shape[1:], feeds["x"].dtype) == (tuple(port.shape[1:]), port.dtype)
    assert (feeds["x"][0, :, 0, 0] if port.shape[1] == 3 else feeds["x"][0, 0, 0]) == pytest.approx(first)
    assert "cropped at its centre to 4 by 2" in samples.conversions[0]


def test_the_normalization_of_an_image_is_asked_for():
    Image.new("RGB", (4, 4)).save("black.jpg")
    np.save("bytes.npy", np.full((1, 3, 4, 4), 200, np.uint8))
    ports = [Port("x", "float32", [1, 3, 4, 4])]
    for name in ("black.jpg", "bytes.npy"):
        with pytest.raises(UserError, match=r"give --normalize: 0\.\.1"):
            read([name], ports)
    with pytest.raises(UserError, match="'0/0' is no normalization"):
        read(["black.jpg"], ports, "0/0")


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
            read([name], [IMAGE])
    assert not Path("sprung").exists()


def test_random_inputs_follow_the_seed_and_say_so():
    first, again, other = (random_samples(Path("m"), [IMAGE, MASK], seed) for seed in (1, 1, 2))
    assert first[0]["image"].tolist() == again[0]["image"].tolist() != other[0]["image"].tolist()
    assert (first[0]["image"].shape, first[0]["mask"].dtype) == ((1, 2), np.int64)
    assert "random inputs (seed 1, and a size of 1 where one is free)" in first.origin


def test_the_format_comes_from_the_contents():
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w") as files:
        files.writestr("model/constants.pkl", "")
    for head, kind in ((b"\x08\x0a", ONNX), (b"\x1c\0\0\0TFL3", TFLITE), (archive.getvalue(), TORCHSCRIPT)):
        Path("model.bin").write_bytes(head)
        assert format_of(Path("model.bin")) == kind
    Path("empty.onnx").touch()
    for name, message in (("empty.onnx", "it is empty"), ("x.npy", "is not an ONNX, TFLite,"), (".", "directory")):
        with pytest.raises(UserError, match=message):
            format_of(Path(name))


def test_only_targets_that_load_the_format_are_chosen():
    def names(kind, *given):
        return [target.name for target in targets_for(Path("m"), kind, given)]

    assert names(TFLITE) == ["litert/xnnpack"]
    assert names(TORCHSCRIPT, "torch") == ["torch/x86", "torch/fbgemm", "torch/onednn", "torch/qnnpack"]
    with pytest.raises(UserError, match="torch cannot run m, which is ONNX; choose from onnxruntime/optimized"):
        names(ONNX, "torch")


def test_an_adapter_may_declare_a_format_by_its_suffix(monkeypatch):
    added = Framework("new", Path(), Manifest(inspects={".pte": [""]}))
    monkeypatch.setitem(frameworks(), "new", added)
    Path("model.PTE").write_bytes(b"\x08 starts as ONNX does")
    assert [target.name for target in targets_for(Path(), format_of(Path("model.PTE")), [])] == ["new"]


def test_a_tflite_file_over_2_gb_is_refused():
    with Path("big.tflite").open("wb") as file:
        file.write(b"\0\0\0\0TFL3")
        file.truncate(2**31 + 9)  # sparse, so it takes no room
    with pytest.raises(UserError, match=r"big\.tflite: is a TFLite file of over 2 GB"):
        format_of(Path("big.tflite"))
