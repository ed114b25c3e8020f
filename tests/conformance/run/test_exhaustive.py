"""Sweeps, over a slice of the float32 values that is small enough for a test."""

import contextlib
import sys
from dataclasses import replace

import numpy as np

from qconform.results.known import Known
from qconform.run import exhaustive
from qconform.run.executor import Settings
from qconform.run.session import Session
from qconform.spec import loader
from qconform.targets.environments.locate import Location
from qconform.targets.manifest import select_targets

FLOATS = exhaustive.DOMAINS["quantize"]
PIECE = 2**32 // FLOATS.pieces


def test_the_pieces_tile_all_bit_patterns():
    for index in (0, 1, FLOATS.pieces - 1):
        bits = FLOATS.piece(index, {})["x"].view(np.uint32)
        assert np.array_equal(bits, np.arange(index * PIECE, (index + 1) * PIECE))


def test_every_operand_pair_occurs_once():
    pairs = exhaustive.DOMAINS["qadd"].piece(0, {"dtype": "int8"})
    assert len(set(zip(pairs["a"].tolist(), pairs["b"].tolist(), strict=True))) == pairs["a"].size == 65_536


def test_a_sweep_counts_exactly_and_explains(spec, rounds_away, monkeypatch):
    first, last = (int(bits) // PIECE for bits in np.float32([2, 8]).view(np.uint32))
    from_2_to_8 = replace(FLOATS, pieces=last - first, piece=lambda index, params: FLOATS.piece(first + index, params))
    monkeypatch.setitem(exhaustive.DOMAINS, "quantize", from_2_to_8)
    [case] = exhaustive.sweeps(loader.load([spec(a=(1.0, 0, [0.0]), same_params=(1.0, 0, [1.0]))]))
    [target] = select_targets([str(rounds_away)])
    shares = []
    with contextlib.closing(Session(Settings({"rounds_away": Location(sys.executable)}), Known())) as session:
        result = exhaustive.sweep(session, case, target, lambda share, text: shares.append(share))
    assert (result.verdict, result.explanation) == ("convention", ["ties-away-from-zero"])
    assert (result.elements, result.mismatches, sum(shares)) == (2**24, 3, 1)
    assert [(example.inputs["x"], example.actual) for example in result.examples] == [(2.5, 3), (4.5, 5), (6.5, 7)]
