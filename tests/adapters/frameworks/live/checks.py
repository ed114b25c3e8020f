"""What the cases of every framework assert."""

import numpy as np
import pytest


def sqnr(original, quantized):
    original, quantized = np.asarray(original, np.float64), np.asarray(quantized, np.float64)
    return 20 * np.log10(np.linalg.norm(original) / np.linalg.norm(original - quantized))


def assert_figures(row, original, quantized):
    """The row against all the values at once."""
    x, y = (np.asarray(values, np.float64).ravel() for values in (original, quantized))
    expected = (x.size, sqnr(x, y), np.abs(x - y).max(), x @ y / np.linalg.norm(x) / np.linalg.norm(y))
    found = (row.elements, row.sqnr, row.max_abs_error, row.cosine)
    assert found == pytest.approx(expected, rel=1e-4), f"{row.name}: {found}, not {expected}"


def assert_sound(comparison, names):
    """Just these rows, and each as good as 8 bits make it."""
    assert [row.name for row in comparison.rows] == names.split(), str(comparison)
    assert not comparison.unmatched, str(comparison)
    assert not comparison.suspects(), str(comparison)
    assert any(row.sqnr < 70 for row in comparison.rows), f"floats were compared with themselves\n{comparison}"


def assert_blamed(comparison, name):
    assert [row.name for row in comparison.suspects()] == [name], str(comparison)
    assert all((row.sqnr_alone is None) != (comparison.mode == "shadow") for row in comparison.rows), str(comparison)


def attributes(modules):
    """Which object each attribute is, and what each dict and list holds: modes, hooks and patched methods."""

    def contents(value):
        items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
        return value if isinstance(value, bool | int | str) else (id(value), [(key, id(item)) for key, item in items])

    return [{name: contents(value) for name, value in vars(module).items()} for module in modules]


def then_failing(batches):
    yield from batches
    raise OSError("the loader broke")
