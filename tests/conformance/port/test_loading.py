"""`qconform port` between a fake library that writes block formats and one that reads them."""

from pathlib import Path

import pytest

from support import qconform_here

LIBRARY = """
import sys
sys.path.append({tests!r})
from faults.catalogue import blocks
from faults.plain import implementation
from qconform.adapters.api import supported_if

def block_quantize(call, **arguments):
    supported_if(arguments["format"] in {formats} and arguments["exponent"] is None, "no such format")
    call.using("write")
    parts = implementation("block_quantize", {writing})(**arguments)
    if arguments["format"] == "fp4":
        call.omit("scale", "it keeps them to itself")
        del parts["scale"]
    return parts

def block_dequantize(call, **arguments):
    supported_if(arguments["format"] in {formats}, "no such format")
    call.using("read")
    return implementation("block_dequantize", {reading})(**arguments)
"""


@pytest.fixture
def port(tmp_path):
    def call(formats, writing="", reading=""):
        library = {"tests": str(Path(__file__).parents[2]), "writing": "", "reading": ""}
        (tmp_path / "here.py").write_text(LIBRARY.format(**library, formats=["mxfp4", "nf4", "fp4"]))
        (tmp_path / "there.py").write_text(
            LIBRARY.format(**library | {"writing": writing, "reading": reading}, formats=formats)
        )
        done = qconform_here("port", tmp_path / "here.py", tmp_path / "there.py", "--op", "block_quantize")
        assert done.returncode == 0, done.stderr
        return " ".join(done.stdout.split())

    return call


def test_the_same_numbers_load_from_other_bytes(port):
    answer = port(["gguf_mxfp4"])
    assert "mxfp4, bfloat16, repacked as gguf_mxfp4: loaded, none of 4,096 outputs move" in answer
    assert "quantizing with the second gives the same values" in answer
    assert "cannot load nf4: no such format" in answer
    assert "cannot load fp4: the first does not give all the parts" in answer


def test_a_reader_that_differs_shows(port):
    answer = port(["nf4"], reading="blocks.BlockNibblesSwapped")
    assert "nf4, bfloat16: loaded, 3," in answer
    assert "of 4,096 outputs move" in answer


def test_a_writer_that_differs_shows(port):
    answer = port(["gguf_mxfp4"], writing="blocks.SharedExponentOneTooHigh")
    assert "none of 4,096 outputs move" in answer
    assert "quantizing with the second changes" in answer
