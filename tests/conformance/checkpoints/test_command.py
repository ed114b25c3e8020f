import json
import tracemalloc

import numpy as np
import pytest

from checkpoint_files import F, converted, laid_out, llama, projections, rounded, write_gguf, write_safetensors
from support import qconform_here

UP = "blk.1.ffn_up.weight"


@pytest.fixture
def command(tmp_path):
    return lambda *words: qconform_here("inspect", *words, "--out", "out", cwd=tmp_path)


@pytest.fixture
def model(tmp_path):
    return write_gguf(tmp_path / "model.gguf", converted(llama()))


def test_a_sound_checkpoint_passes(command, model, floats, tmp_path):
    done = command(model.name, "--float", floats / "model.safetensors")
    results = json.loads((tmp_path / "out/results.json").read_text())["results"]
    assert (done.returncode, len(results)) == (0, 20)
    assert f"model/{UP}" in [result["case"] for result in results]
    assert "15 Q4_0 (ggml): quantizing the float weights again gives the same codes and scales." in done.stdout


def test_damage_fails_here_and_in_a_later_report(command, floats, tmp_path):
    write_gguf(tmp_path / "model.gguf", converted(llama()), edits={UP: lambda blocks: blocks[3, 1].fill(0)})
    done = command("model.gguf", "--float", floats)
    assert done.returncode == 1
    assert f"{UP} (Q4_0): 1 of 1,024 blocks, at row 3, columns 32 to 63" in done.stdout
    assert qconform_here("report", "out", "--out", "again", cwd=tmp_path).returncode == 1
    assert all(
        "Damaged: 1 tensor, values-zeroed" in (tmp_path / "again" / name).read_text().replace("\\", "")
        for name in ("report.html", "summary.md")
    )


def test_without_float_weights_it_says_what_it_did_not_check(command, model):
    done = command(model)
    assert done.returncode == 0
    assert "Its weights were not compared with anything." in done.stdout


@pytest.mark.parametrize("share", [0, 0.00003, 0.001, 0.005, 0.5, 0.999])
@pytest.mark.parametrize("kind", ["GGUF", "safetensors"])
def test_a_file_that_is_cut_off(command, model, tmp_path, kind, share):
    path = model if kind == "GGUF" else write_safetensors(tmp_path, llama()) / "model.safetensors"
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    done = command(path.name)
    assert done.returncode == 2
    assert f"{path.name}: is not a whole {kind} file" in done.stderr


def test_a_missing_shard(command, tmp_path):
    write_safetensors(tmp_path / "q", laid_out(projections(llama(), rounded), "awq"), shards=2)
    (tmp_path / "q/model-00002-of-00002.safetensors").unlink()
    done = command("q")
    assert (done.returncode, "model-00002-of-00002.safetensors: No such file" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--float", "model.gguf"], "is itself quantized"),
        (["--float", "weights.bin"], "is no safetensors or GGUF file"),
        (["--float", "other"], "seems to be another model"),
        (["--float", "strange"], "no tensor of strange pairs"),
        (["--target", "torch"], "is read and never run"),
    ],
)
def test_bad_options(command, model, tmp_path, words, message):
    (tmp_path / "weights.bin").write_bytes(b"\x80\x02}q\x00.")
    write_safetensors(tmp_path / "other", llama(seed=1))
    write_safetensors(tmp_path / "strange", {"x": F([1])})
    done = command(model.name, *words)
    assert (done.returncode, message in done.stderr) == (2, True), done.stderr


def test_memory_does_not_grow_with_the_number_of_tensors(inspect, tmp_path):
    x, peaks = F(np.random.RandomState(0).normal(size=(256, 512))), []
    for count in (2, 16):
        tensors = {f"w{number}": x for number in range(count)}
        paths = write_gguf(tmp_path / "m.gguf", tensors), write_safetensors(tmp_path, tensors)
        tracemalloc.start()
        assert inspect(*paths).status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + x.nbytes
