"""What an adapter declares that it runs."""

import ast
import fnmatch
from dataclasses import replace
from pathlib import Path

import pytest

from qconform.reference.core.registry import OPS
from qconform.reference.tensors.blockwise.formats import BLOCK_FORMATS
from qconform.targets.manifest import Framework, Lack, Manifest, Target, Variant, frameworks

MANIFEST = Manifest(
    ops=["quantize", "qadd"],
    lacks={"tqt": "it learns no exponent"},
    variants={"all": Variant(), "few": Variant("the few", only=["quantize"]), "young": Variant(ops=["quantize"])},
)


@pytest.mark.parametrize(
    ("variant", "op", "lack"),
    [
        ("all", "qadd", None),
        ("all", "tqt_training", Lack("it learns no exponent")),
        ("all", "qmul", Lack("the adapter does not yet run qmul", not_yet=True)),
        ("few", "qadd", Lack("qadd is not part of the few")),
        ("young", "qadd", Lack("the adapter does not yet run qadd", not_yet=True)),
    ],
)
def test_a_gap_of_the_adapter_is_not_blamed_on_the_framework(variant, op, lack):
    assert Target(Framework("chip", Path(), MANIFEST), variant).lacks(OPS[op], {}) == lack


@pytest.mark.parametrize(("name", "has"), [("nf4", True), ("q4_0", True), ("q4_k", False), ("fp4", False)])
def test_a_target_has_only_the_block_formats_that_it_declares(name, has):
    chip = Framework("chip", Path(), Manifest(whole=Variant(formats=["nf4", "q?_0"])))
    lack = Target(chip, "").lacks(OPS["block_quantize"], {"format": name})
    assert lack == (None if has else Lack(f"it has no block format {name}"))


@pytest.mark.parametrize("framework", frameworks().values(), ids=frameworks())
def test_a_built_in_manifest_names_what_exists_and_leaves_a_new_op_out(framework):
    manifest, parts = framework.manifest, [target.declared for target in framework.targets]
    named = {name for part in (manifest, *parts) for name in (*(part.ops or ()), *part.lacks)}
    named |= {name for part in parts for name in part.only or ()}
    assert named <= {*OPS, *(op.topic for op in OPS.values())}
    assert all(fnmatch.filter(BLOCK_FORMATS, pattern) for part in parts for pattern in part.formats or ())
    assert not framework.runs(replace(OPS["qadd"], name="qnew"))
    assert {name for names in manifest.inspects.values() for name in names} <= (manifest.variants.keys() or {""})


@pytest.mark.parametrize("framework", frameworks().values(), ids=frameworks())
def test_a_built_in_adapter_defines_each_of_its_ops_once(framework):
    for file in framework.path.rglob("*.py"):
        module = ".".join(file.relative_to(framework.path).with_suffix("").parts)
        defined = {node.name for node in ast.parse(file.read_bytes()).body if isinstance(node, ast.FunctionDef)}
        if not module.startswith(("inspection", "live")):
            assert {framework.module_of(OPS[name]) for name in defined & OPS.keys()} <= {module}
