"""The commands and examples of the README and of every page under docs/."""

import ast
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import typer

from qconform.base.files import read_toml
from qconform.cli import app
from qconform.results.known import Known
from qconform.spec import loader
from qconform.targets.manifest import select_targets
from support import TESTS, qconform_here, require_program

ROOT = TESTS.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
STAND_IN = "examples/my_kernel.py"
#: Left to the parser here. Sweeps take minutes, and the rest need a real framework or an index.
NOT_RUN = {"--exhaustive", "repro", "inspect", "clean", "bundle"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page, *languages):
    return [(kind, text) for kind, text in FENCE.findall(page.read_text(encoding="utf-8")) if kind in languages]


def lines(kind, text):
    if kind == "yaml":  # a step of a workflow, once for each value of the matrix
        for step in re.findall(r"\brun: (.*)", text):
            axis = re.search(r"\$\{\{ matrix\.(\w+) }}", step)
            values = re.search(rf"{axis[1]}: \[(.*)]", text)[1].split(", ") if axis else []
            yield from [step.replace(axis[0], value) for value in values] or [step]
    else:
        joined = text.replace("\\\n", " ").splitlines()
        yield from (line.removeprefix("$ ") for line in joined if kind != "console" or line.startswith("$ "))


def commands(page):
    """Each simple command of the page, in order, as words."""
    for line in (line for block in blocks(page, "sh", "bash", "console", "yaml") for line in lines(*block)):
        for part in re.split(r" (?:&&|\|\|?) ", re.sub(r" >>? \S+", "", line)):
            if words := shlex.split(part, comments=True):
                yield words


def find(words):
    """The subcommand that these words name, and its arguments."""
    command, words = typer.main.get_command(app), list(words)
    while hasattr(command, "commands") and words and not words[0].startswith("-"):
        command = command.commands[words.pop(0)]
    return command, words


def parse(words):
    command, arguments = find(words)
    return command.make_context("qconform", arguments).params


def listed(value):
    return [value] if isinstance(value, str | Path) else list(value or [])


@each_page
def test_commands_parse_and_name_what_exists(page, pytester, monkeypatch):
    monkeypatch.chdir(ROOT)
    for program, *words in commands(page):
        if program == "pytest":
            pytester.parseconfig("-p", "no:hypothesispytest", *words)
        elif program == "qconform" and not {"--help", "--version"} & set(words[:2]):
            given = parse(words)
            select_targets([name for key in ("target", "source", "destination") for name in listed(given.get(key))])
            if not (given.get("specs") or given.get("spec") or given.get("exhaustive")):
                loader.select(loader.built_in_cases(), listed(given.get("op")), listed(given.get("case")), full=True)


@each_page
def test_commands_within_sentences_have_their_flags(page):
    for text in re.findall(r"`qconform ([a-z][^`]*)`", FENCE.sub("", page.read_text(encoding="utf-8"))):
        command, words = find(text.split())
        flags = {name for param in command.params for name in (*param.opts, *param.secondary_opts)}
        assert set(re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(words))) <= {*flags, "--help"}, text


@each_page
def test_examples_load(page, tmp_path):
    path = tmp_path / "example.toml"
    for _, text in blocks(page, "toml"):
        path.write_text(text if "format =" in text else f"format = 1\n{text}", encoding="utf-8")
        if "[[known]]" in text:
            Known([path])
        elif "[[case]]" in text and ".npy" not in text:
            loader.load([path])
        else:
            read_toml(path)
    for _, text in blocks(page, "python"):
        ast.parse(text)


@each_page
def test_links_lead_to_files(page):
    for link in re.findall(r"]\((?!\w+:)([^)#\s]+)", FENCE.sub("", page.read_text(encoding="utf-8"))):
        assert (page.parent / link).exists(), link


def cheapened(words):
    """The command on the example adapter and a few cases, without what needs a framework or a GPU."""
    given, text = parse(words), shlex.join(words)
    if words[0] == "port":
        return ["port", STAND_IN, STAND_IN, "--op", "quantize"]
    if words[0] != "run" and words[:2] != ["vectors", "export"]:
        return words
    text = re.sub(r" --install| --(target|op|case|pin|python|device) \S+", "", text)
    cases = [] if given["specs"] else ["--case", "quantize/ties", "--case", "quantize/near-ties-int8-scale1.0"]
    return [*shlex.split(text), *cases, *(["--target", STAND_IN, "-n", "1"] if words[0] == "run" else [])]


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(words[0] == "qconform" and not NOT_RUN & set(words) for words in commands(page))],
    ids=lambda page: str(page.relative_to(ROOT)),
)
def test_a_pages_commands_run_in_order(page, tmp_path):
    """A page may count on the checkout's examples, and on `my.toml`, the first example of a spec file."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    (tmp_path / "my.toml").write_text(blocks(ROOT / "docs/specs.md", "toml")[0][1])
    skipped = False
    for program, *words in commands(page):
        if program == "cc":
            subprocess.run([require_program("cc"), *words], cwd=tmp_path, check=True)
        elif program.startswith("./") and (tmp_path / program).exists():
            subprocess.run(" ".join([program, *words]), shell=True, cwd=tmp_path, check=True)
        elif program == "qconform" and not NOT_RUN & set(words) and "--help" not in words:
            given = parse(words)
            specs, results = ([(tmp_path / p).exists() for p in listed(given.get(key))] for key in ("specs", "results"))
            if not all(specs) or (skipped and not all(results)):  # the reader's own file, or a skipped command's
                skipped = True
                continue
            done = qconform_here(*cheapened(words), cwd=tmp_path)
            assert (done.returncode in (0, 1), done.stderr) == (True, ""), words
        else:
            skipped |= program in ("qconform", "pytest", "python")
