"""Spec files as people write and save them."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from qconform.base.errors import UserError
from qconform.spec import loader

GOOD = """format = 1
op = "quantize"
[[case]]
id = "a"
params = { scale = 1.0, zero_point = 0, dtype = "int8" }
inputs = { x = [[0.5, 1.5], [2.5, 3.0]] }
expect = { y = [[0, 2], [2, 3]] }
"""
X = "[[0.5, 1.5], [2.5, 3.0]]"
UNCHECKED = GOOD.rpartition("expect")[0]


def load(folder, text, encoding="utf-8"):
    path = folder / "my spéc.toml"
    path.write_bytes(text.encode(encoding))
    return loader.load([path])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("format = 1", "", "format: is missing"),
        ("format = 1", "format = 2", "upgrade qconform"),
        ('"quantize"', '"quantise"', "did you mean 'quantize'"),
        ("params", "parms", "did you mean 'params'"),
        ("zero_point", "zeropoint", "did you mean 'zero_point'"),
        ("zero_point = 0, ", "", "params.zero_point: is missing"),
        ('"int8"', '"int9"', "params.dtype"),
        ("scale = 1.0", "scale = 0", "params.scale"),
        ("scale = 1.0", "scale = -1.0", "params.scale"),
        ("scale = 1.0", "scale = nan", "params.scale"),
        ("scale = 1.0", "scale = 1e-60", "params.scale"),
        ("scale = 1.0", "scale = [1.0, 2.0]", "params.scale"),
        ("scale = 1.0", "scale = [1.0, 2.0, 3.0], axis = 0", "params.scale"),
        ("scale = 1.0", "scale = 1.0, axis = 2", "params.axis"),
        ("scale = 1.0", "scale = 1.0, qmin = 5, qmax = 5", "params.qmin"),
        ("zero_point = 0", "zero_point = 200", "params.zero_point"),
        ("zero_point = 0", "zero_point = 0.5", "params.zero_point"),
        (X, "[[0.5], [2.5, 3.0]]", "inputs.x: is ragged"),
        (X, '["a"]', "inputs.x"),
        (X, '"gone.npy"', "gone.npy"),
        (X, '{ generator = "unifrom" }', "did you mean 'uniform'"),
        (X, '{ generator = "uniform", shape = [100000, 100000] }', "past the limit"),
        (X, "[" * 2000 + "]" * 2000, "nested"),
        ("[2, 3]]", "[3, 3]]", "expect.y[1, 0]: the spec says 3.0 but the reference gives 2"),
        ("expect = { y", "expect = { z", "unknown output 'z'"),
        ('id = "a"', 'id = "../a"', "cannot name a folder"),
        ('id = "a"', 'id = "a"\natol = 1', "reason: is missing"),
        ('id = "a"', 'id = "a"\natol = 1\nreason = "noise"', "compare exactly"),
        ('id = "a"', 'id = "a"\nmatrix = { scael = [1.0] }', "did you mean 'scale'"),
        ('id = "a"', 'id = "a"\nmatrix = { scale = [1.0, 1.0] }', "duplicate"),
        ('id = "a"', f'id = "a"\nmatrix = {{ a = {[1] * 200}, b = {[1] * 200} }}', "past the limit"),
        ("] }\nexpect", "\nexpect", "not valid TOML"),
    ],
    ids=lambda text: text[:30],
)
def test_bad_input_names_the_file_and_the_field(tmp_path, old, new, message):
    assert old in GOOD
    with pytest.raises(UserError, match="my spéc") as raised:
        load(tmp_path, GOOD.replace(old, new))
    assert message in str(raised.value)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (GOOD, "utf-8-sig"),
        (GOOD, "utf-16"),
        (GOOD.replace("\n", "\r\n"), "utf-8"),
        (GOOD.replace("int8", "INT8").replace("quantize", "Quantize"), "utf-8"),
        (GOOD.replace("1.0", "1").replace("zero_point = 0", "zero_point = 0.0"), "utf-8"),
    ],
)
def test_files_as_people_save_them_read_alike(tmp_path, text, encoding):
    [clean], [saved] = load(tmp_path, GOOD), load(tmp_path, text, encoding)
    assert repr(saved.prepare().arguments) == repr(clean.prepare().arguments)


@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), ("<f8", "C"), (">f4", "C"), ("<f4", "F")])
def test_npy_files_read_alike(tmp_path, dtype, order):
    np.save(tmp_path / "é x.npy", np.array([[0.5, 1.5], [2.5, 3.0]], dtype, order=order))
    [case] = load(tmp_path, GOOD.replace(X, '{ file = "é x.npy" }'))
    assert case.prepare().inputs["x"].tobytes() == np.float32([0.5, 1.5, 2.5, 3.0]).tobytes()


@pytest.mark.parametrize(
    ("op", "shapes", "more"),
    [
        ("qconv2d", {"x": [1, 1, 1, 1], "w": [1, 1, 1, 1]}, ", padding = 100000"),
        ("qconv_transpose2d", {"x": [1, 1, 2, 2], "w": [1, 1, 1, 1]}, ", stride = 100000"),
        ("qlinear", {"x": [100000, 1], "w": [100000, 1]}, ""),
        ("qadd", {"a": [100000, 1], "b": [100000]}, ", b_zero_point = 0"),
    ],
)
def test_small_inputs_that_make_a_huge_output_are_refused(tmp_path, op, shapes, more):
    first, second = shapes
    params = f"{first}_scale = 1, {first}_zero_point = 0, {second}_scale = 1, y_scale = 1, y_zero_point = 0{more}"
    inputs = (f'inputs.{k} = {{ generator = "repeat", shape = {v}, values = [1] }}\n' for k, v in shapes.items())
    text = f'format = 1\nop = "{op}"\n[[case]]\nid = "a"\nparams = {{ dtype = "int8", {params} }}\n{"".join(inputs)}'
    with pytest.raises(UserError, match="past the limit"):
        load(tmp_path, text)


def test_a_pickled_or_cut_off_npy_file_is_refused(tmp_path):
    np.save(tmp_path / "pickled.npy", np.array([{}]))
    np.save(tmp_path / "cut.npy", np.ones(100))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "cut.npy").read_bytes()[:200])
    for name in ("pickled.npy", "cut.npy"):
        with pytest.raises(UserError, match=f"inputs.x: .*{name}: not a whole"):
            load(tmp_path, GOOD.replace(X, f'"{name}"'))


def test_an_accent_in_an_id_reads_alike_however_it_is_stored(tmp_path):
    assert load(tmp_path, GOOD.replace('"a"', '"cafe\u0301"'))[0].id == "caf\u00e9"


def test_a_copy_of_a_built_in_spec_is_the_users_own_once_what_it_includes_differs(tmp_path):
    shutil.copytree(loader.BUILT_IN / "models", tmp_path / "models")
    copy = Path(shutil.copy(loader.BUILT_IN / "qat_parity.toml", tmp_path))
    assert loader.is_built_in(copy)
    with (tmp_path / "models/networks.toml").open("a") as networks:
        networks.write("\n# changed\n")
    assert not loader.is_built_in(copy)


def test_a_matrix_sets_params_and_variables(tmp_path):
    matrix = 'matrix = { n = [2, 3], grid = { wide = { dtype = "uint8" } } }\n'
    cases = load(tmp_path, UNCHECKED.replace(X, '{ generator = "uniform", shape = ["$n"] }') + matrix)
    assert [(case.id, case.params["dtype"], case.prepare().inputs["x"].size) for case in cases] == [
        ("a-n2-wide", "uint8", 2),
        ("a-n3-wide", "uint8", 3),
    ]


def test_generators_give_the_same_bytes_on_every_numpy(tmp_path):
    digest = hashlib.sha256()
    for name in ("uniform", "normal", "ties", "edges", "spread"):
        text = UNCHECKED.replace(X, f'{{ generator = "{name}", shape = [7, 99] }}').replace("1.0", "0.3")
        [case] = load(tmp_path, text)
        digest.update(case.prepare().inputs["x"].tobytes())
    assert digest.hexdigest()[:16] == "564a2614fc6f4fd9"
    assert case.prepare(seed=1).inputs["x"].tobytes() != case.prepare().inputs["x"].tobytes()


VALUES = st.recursive(
    st.integers(-(2**63), 2**63 - 1).map(str)
    | st.floats().map(str)
    | st.sampled_from(['"int8"', '"$x"', '""', "true", "2020-01-01", '"ties"', "0", "1", "-1"]),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.dictionaries(st.sampled_from(["generator", "shape", "file", "seed", "x"]), inner, max_size=3).map(
            lambda table: "{" + ", ".join(f"{key} = {value}" for key, value in table.items()) + "}"
        )
    ),
    max_leaves=6,
)
PLACES = ["format = 1", 'op = "quantize"', 'id = "a"', "scale = 1.0", "zero_point = 0", 'dtype = "int8"', f"x = {X}"]


@given(st.sampled_from([*PLACES, "y = [[0, 2], [2, 3]]", "matrix", "axis", "qmax"]), VALUES)
def test_any_value_anywhere_loads_or_gets_a_message(tmp_path_factory, place, value):
    if place == "matrix":
        text = f"{GOOD}matrix = {value}"
    elif place in ("axis", "qmax"):
        text = GOOD.replace("scale", f"{place} = {value}, scale")
    else:
        text = GOOD.replace(place, f"{place.split()[0]} = {value}")
    try:
        outcome = load(tmp_path_factory.getbasetemp(), text)[0].name
    except UserError as error:
        outcome = str(error)
    assert "my spéc" in outcome


def test_every_built_in_case_is_valid_and_meets_its_expectation():
    cases = loader.built_in_cases()
    assert all(case.prepare().truth for case in cases if "mnist" not in case.id)  # `tox -e full` has the digits
    assert len({case.name.lower() for case in cases}) == len(cases)
