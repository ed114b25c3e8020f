"""pip's index settings as options of uv, which does not read them itself."""

import configparser
import os
import sys
from pathlib import Path

import platformdirs

from qconform.base.errors import UserError

_LISTS = ("find-links", "extra-index-url", "constraint")
_UV_VARIABLES = ("UV_DEFAULT_INDEX", "UV_INDEX_URL")


def _files() -> list[Path]:
    """pip's configuration files, the most specific last."""
    named = os.environ.get("PIP_CONFIG_FILE")
    if named == os.devnull:
        return []
    site = platformdirs.site_config_dir("pip", appauthor=False, multipath=True).split(os.pathsep)
    user = [
        Path.home() / ".pip",
        Path.home() / ".config/pip",
        platformdirs.user_config_path("pip", False, roaming=True),
    ]
    folders: list[str | Path] = [*site, "/etc", *user, sys.prefix]
    name = "pip.ini" if sys.platform == "win32" else "pip.conf"
    return [Path(folder, name) for folder in folders] + ([Path(named)] if named else [])


def pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    for path in _files():
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError) as error:  # its text would quote a line, with any token in it
            raise UserError(
                f"{path}: pip's settings are unreadable ({type(error).__name__}); correct the file"
            ) from None
    pairs = [pair for section in ("global", "install") if section in parser for pair in parser[section].items()]
    pairs += [(key[4:].lower(), value) for key, value in os.environ.items() if key.startswith("PIP_")]
    return {key.replace("_", "-"): value for key, value in pairs if value}


def uv_options() -> list[str]:
    settings = pip_settings()
    options = [word for key in _LISTS for value in settings.get(key, "").split() for word in (f"--{key}", value)]
    if "index-url" in settings and not any(name in os.environ for name in _UV_VARIABLES):
        options += ["--index-url", settings["index-url"]]
    if "extra-index-url" in settings:  # as pip does: the best version from any index
        options += ["--index-strategy", "unsafe-best-match"]
    if settings.get("no-index", "").lower() in ("1", "true", "yes", "on"):
        options.append("--no-index")
    return options + [f"--allow-insecure-host={host}" for host in settings.get("trusted-host", "").split()]


def uv_environment() -> dict[str, str]:
    settings = pip_settings()
    passed = {"SSL_CERT_FILE": settings.get("cert"), "HTTPS_PROXY": settings.get("proxy")}
    return {**{name: value for name, value in passed.items() if value}, **os.environ}
