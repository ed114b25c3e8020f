"""Results can be shown to anyone, and any script can be shown on any terminal."""

import os
import sys
from pathlib import Path

import pytest

from qconform.base.privacy import public_path, public_text, without_secrets, without_url_paths
from support import qconform, qconform_here

FINE = (1.0, 0, [3.0])
SECRETS = {
    "DEPLOY_TOKEN": "hunter2hunter",
    "OPAQUE": "Zq8x7Lk2Pv9Wm4Rt6Yb1Nc3",
    "PIP_INDEX_URL": "https://ada:pa55phrase@example.org/Jd8Kq2Lm9Xw4Zt7Bv1Ns5/simple",
}
LEAKY = """import os, sys
def start(device):
    return {"version": "1", "library": __file__, "index": os.environ["PIP_INDEX_URL"]}
def quantize(call, **arguments):
    print(dict(os.environ), "\\x1b]0;title\\x07\\x1b[2J", file=sys.stderr)
    raise OSError(f"\\x1b[2J{os.environ['DEPLOY_TOKEN']} in {__file__} from {os.path.expanduser('~/lib')}")
"""


def test_no_file_holds_a_secret_a_path_or_an_escape(spec, tmp_path):
    home, work = tmp_path / "ada home", tmp_path / "ada home/work"
    work.mkdir(parents=True)
    (work / "leaky.py").write_text(LEAKY)
    variables = SECRETS | {"HOME": str(home), "XLA_FLAGS": f"--dump={home}/dump"}
    arguments = spec(a=FINE), "--target", work / "leaky.py", "--python", sys.executable, "--out", "out"
    done = qconform_here("run", *arguments, cwd=work, env=variables)
    assert (done.returncode, "\x1b" in done.stdout, "hunter2" in done.stdout) == (1, False, False)
    qconform_here("report", "out", "--out", "out/all", cwd=work, env=variables)
    qconform_here("draft-known", "out", "--out", "out/known.toml", cwd=work, env=variables)
    files = [path for path in (work / "out").rglob("*") if path.is_file()]
    assert len(files) >= 8
    for path in files:
        text = path.read_text()
        hidden = "hunter2", "Zq8x7", "pa55phrase", "Jd8Kq2", str(tmp_path), sys.prefix, "\x1b", "\\u001b"
        assert (path.name, [word for word in hidden if word in text]) == (path.name, [])
    assert "OSError: *** in ./leaky.py from ~/lib" in (work / "out/results.json").read_text()
    assert qconform_here("run", *arguments, "--known", "out/known.toml", cwd=work, env=variables).returncode == 0


def test_an_install_error_keeps_only_the_host():
    assert without_url_paths("at `https://a:b@example.org/t0ken/simple/x`.") == "at `https://***@example.org/…`."


@pytest.mark.parametrize(
    "text",
    [
        "/encoder/layer.0/MatMul failed",
        "x / y, 3/4 and a/b",
        "see https://example.org/tmp/x",
        "/usr/lib/libc.so",
        "tokens=3",
    ],
)
def test_ordinary_text_stays(text):
    assert public_text(without_secrets(text)) == text


def test_a_public_path_still_leads_to_a_near_file(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    shown = [public_path(str(path)) for path in (tmp_path / "work/a.py", tmp_path / "b.py", Path("/srv/ada/c.py"))]
    assert shown == ["a.py", "../b.py", "…/c.py"]
    assert list(map(public_path, shown)) == shown


@pytest.mark.parametrize("id", ["परीक्षण-हिंदी", "ทดสอบที่หนึ่ง", "می\u200cشود"])
def test_ids_in_any_script_run_on_any_terminal(rounds_away, tmp_path, id):
    case = f'id = "{id}"\nparams = {{ scale = 1, zero_point = 0, dtype = "int8" }}\ninputs = {{ x = [2.5] }}'
    (tmp_path / "mine.toml").write_text(f'format = 1\nop = "quantize"\n[[case]]\n{case}', "utf-8")
    plain = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = qconform("run", "mine.toml", "--target", rounds_away, "--case", id, cwd=tmp_path, env=plain)
    assert (done.returncode, done.stderr) == (1, "")
    assert id in qconform("draft-known", "qconform-results", cwd=tmp_path, env=plain).stdout
