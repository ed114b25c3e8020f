"""The worked examples in docstrings. Run from here because the folders are not the import names."""

import doctest
import importlib
import pkgutil

import pytest

import qconform
import qconform.reference

MODULES = {
    module.name
    for package in (qconform, qconform.reference)
    for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}.")
    if not module.name.startswith(("qconform.adapters", "qconform.specs", "qconform.__main__"))
}
EXAMPLES = [
    test
    for name in sorted(MODULES)
    for test in doctest.DocTestFinder().find(importlib.import_module(name))
    if test.examples
]


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: example.name)
def test_docstring(example):
    assert doctest.DocTestRunner().run(example).failed == 0
