"""What users' files and programs rely on. Add to what is pinned here; never change or remove any of it.

`stored/format1` was written by qconform 0.1.0 on NumPy 2. `format2` has the same run by 0.2.0, and its baseline.
A new format gets a folder of its own beside them.
"""

import inspect
import json
import shutil

import pytest
import typer

import qconform.live
import qconform.reference
from qconform.adapters import api
from qconform.cli import app
from qconform.results.stored import read_results, write_results
from support import TESTS, qconform_here

STORED = TESTS / "stored/format1"
SURFACE = STORED.with_name("surface.json")


def holds(new, old):
    """Whether everything in `old` is in `new`, which may have more keys."""
    if isinstance(old, dict):
        return all(key in new and holds(new[key], value) for key, value in old.items())
    if isinstance(old, list):
        return len(new) == len(old) and all(map(holds, new, old))
    return new == old


@pytest.mark.parametrize("folder", ["format1", "format2"])
def test_stored_results_open_whole_in_every_command(tmp_path, folder):
    path = STORED.with_name(folder) / "results.json"
    stored = json.loads(path.read_text(encoding="utf-8"))
    write_results(read_results(path), tmp_path / "again.json")
    assert holds(json.loads((tmp_path / "again.json").read_text(encoding="utf-8")), stored | {"format": 2})
    assert qconform_here("report", path, "--out", tmp_path).returncode == 1
    assert holds(json.loads((tmp_path / "results.json").read_text(encoding="utf-8"))["results"], stored["results"])
    assert qconform_here("diff", path, tmp_path).returncode == 0
    assert "[[known]]" in qconform_here("draft-known", path).stdout


def test_a_stored_spec_and_known_deviations_give_the_stored_results(faithful, rounds_away, tmp_path):
    """The hashes of inputs and outputs are among the fields, so this also holds every NumPy to the same bytes."""
    arguments = "stored.toml", "--full", "--known", "known.toml", "--target", faithful, "--target", rounds_away
    done = qconform_here("run", *arguments, "-n1", "--out", tmp_path, cwd=STORED, env={"FAKE_FAULT": "short-tail"})
    assert done.returncode == 1
    fields = "case", "target", "fingerprint", "digest", "verdict", "explanation", "known_reasons", "worst"
    new, old = ([[getattr(r, key) for key in fields] for r in read_results(at).results] for at in (tmp_path, STORED))
    assert new == old


def test_a_stored_baseline_accepts_its_run_and_no_worse_one(faithful, rounds_away, tmp_path):
    words = (
        "run",
        "stored.toml",
        "--full",
        "--known",
        "../format2/known.toml",
        "--target",
        faithful,
        "--target",
        rounds_away,
    )
    done = [
        qconform_here(*words, "--out", tmp_path, cwd=STORED, env={"FAKE_FAULT": f})
        for f in ("short-tail", "short-range")
    ]
    assert [each.returncode for each in done] == [0, 1]


def test_stored_vectors_are_judged_as_before(tmp_path):
    assert qconform_here("vectors", "check", STORED / "vectors", "--out", tmp_path).returncode == 1
    literal, tolerant = read_results(tmp_path).results
    assert (literal.case, literal.verdict, tolerant.verdict) == ("stored/literal", "convention", "close")
    assert ["ties-away-from-zero"] in [literal.explanation, *literal.alternatives]


READERS = {
    "stored.toml": ["list", "cases", "stored.toml"],
    "known.toml": ["report", "results.json", "--known", "known.toml"],
    "results.json": ["report", "results.json"],
    "vectors/stored--literal/case.json": ["vectors", "check", "vectors"],
}


@pytest.mark.parametrize("name", READERS)
def test_each_file_reads_as_windows_saves_it_and_is_refused_if_newer_or_cut_off(name, tmp_path):
    path = shutil.copytree(STORED, tmp_path / "mes données") / name
    text = path.read_text(encoding="utf-8")

    def read(changed):
        path.write_bytes(changed.encode())
        return qconform_here(*READERS[name], cwd=tmp_path / "mes données")

    clean, saved = read(text), read("\ufeff" + text.replace("\n", "\r\n"))
    assert (saved.stdout, saved.stderr) == (clean.stdout, "")
    for changed, advice in ((text.replace(" 1", " 99", 1), "upgrade qconform"), (text.rstrip()[:-1], "; ")):
        done = read(changed)
        assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
        assert (path.name in done.stderr, advice in done.stderr) == (True, True)


def commands(command=None, name="qconform"):
    """Each command's arguments in order, then its flags. `!` marks what is required."""
    command = command or typer.main.get_command(app)
    params = sorted(command.params, key=lambda param: param.param_type_name != "argument")
    yield name, [flag + "!" * param.required for param in params for flag in param.opts]
    for word, inner in getattr(command, "commands", {}).items():
        yield from commands(inner, f"{name} {word}")


def functions():
    """Each function's parameters, with `*` before those that are keywords only."""
    public = {f"reference.{name}": getattr(qconform.reference, name) for name in qconform.reference.__all__}
    public |= {f"live.{name}": getattr(qconform.live, name) for name in qconform.live.__all__}
    methods = inspect.getmembers(qconform.live.Comparison, inspect.isroutine)
    public |= {f"live.Comparison.{name}": method for name, method in methods if not name.startswith("_")}
    public |= {f"api.{name}": getattr(api, name) for name in ("supported_if", "Unsupported", "Unavailable")}
    public |= {f"api.Call.{name}": getattr(api.Call, name) for name in ("using", "omit")}
    for name, function in public.items():
        params = [] if inspect.isclass(function) else inspect.signature(function).parameters.values()
        yield (
            name,
            [
                "*" * (p.kind is p.KEYWORD_ONLY) + p.name + ("!" if p.default is p.empty else f"={p.default!r}")
                for p in params
            ],
        )


def breaks(old, new):
    """What a caller of `old` would miss in `new`. Each is a list as `commands` and `functions` give it."""
    positional = [[word for word in side if word[0] not in "*-"] for side in (old, new)]
    moved = [] if positional[1][: len(positional[0])] == positional[0] else ["the order of the arguments"]
    return [*(w for w in old if w not in new), *(w for w in new if w.endswith("!") and w not in old), *moved]


def test_no_command_flag_or_function_is_removed_and_none_gains_a_required_argument():
    now = dict([*commands(), *functions()])
    pinned = {name: words.split() for name, words in json.loads(SURFACE.read_text()).items()}
    assert not pinned.keys() - now.keys()
    assert not {name: problems for name, words in pinned.items() if (problems := breaks(words, now[name]))}


@pytest.mark.parametrize(
    ("new", "broken"),
    [("a! b=1 c=2 *d=0", False), ("a!", True), ("a! b=2", True), ("a! c=2 b=1", True), ("a! b=1 *d!", True)],
)
def test_only_additions_pass_as_no_break(new, broken):
    assert bool(breaks(["a!", "b=1"], new.split())) == broken


def test_the_pytest_options_stay(pytester):
    words = "--target=torch --device=cpu --install --python=x --pin=x --known=x --full --seed=1 --timeout=1 --out=x"
    for given in (words, words.replace("--", "--qconform-")):
        option = pytester.parseconfig("-p", "no:hypothesispytest", "--qconform", *given.split()).option
        assert (option.qconform_target, option.qconform_seed) == (["torch"], 1)


if __name__ == "__main__":  # pins what has been added; run it before a release
    SURFACE.write_text(
        json.dumps({name: " ".join(words) for name, words in (*commands(), *functions())}, indent=2) + "\n"
    )
