"""Keeps this machine's paths, and its user's secrets, out of an archive."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from convlab_base.errors import UserError

# A path from the root or the home folder, on its own or after an option such as -I. /dev is alike everywhere.
_PATH = re.compile(r"((?:^|(?<=[\s\"'`‘“=:,;(\[<>@]))(?:-[A-Za-z]+)?)(?:~|(?!/dev/))((?:/[\w.+@%-]+)+)")
_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|(API|ACCESS|PRIVATE)_?KEY)(_|$)", re.I
)
_SECRET_FILE = re.compile(r"\.env(\..*)?|\.netrc|\.pypirc|\.git-credentials|id_(rsa|ecdsa|ed25519)")
_PRIVATE_KEY = re.compile(rb"-----BEGIN [A-Z ]*PRIVATE KEY-----")
SHORTEST_SECRET = 8  # characters. Anything shorter would be found by chance


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    """JSON's values, with every string and key changed."""
    if isinstance(value, dict):
        return {change(key): each_text(item, change) for key, item in value.items()}
    if isinstance(value, list):
        return [each_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value


def _is_path(found: re.Match[str]) -> bool:
    """A lone word after a slash is more often a pattern or a unit."""
    return found[2].count("/") > 1 or found[0].removeprefix(found[1]).startswith("~")


def first_path(text: str) -> str | None:
    return next((found[0].removeprefix(found[1]) for found in _PATH.finditer(text) if _is_path(found)), None)


def _secrets() -> Iterator[tuple[str, str]]:
    for name, value in os.environ.items():
        if _SECRET_NAME.search(name) and len(value) >= SHORTEST_SECRET:
            yield name, value


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name))


class Privacy:
    def __init__(self, lab: Path) -> None:
        home = Path.home()
        spellings = [str(lab), *([f"~/{lab.relative_to(home)}"] if lab.is_relative_to(home) else [])]
        self._lab = re.compile(rf"(?:{'|'.join(map(re.escape, spellings))})(/|(?![\w.-]))")
        self._secrets = dict(_secrets())
        self._forbidden = {
            f"the value of the variable {name}": value for name, value in self._secrets.items()
        }
        self._forbidden |= {f"the path {folder}": f"{folder}/" for folder in (lab, home) if folder.name}

    def in_the_lab(self, text: str) -> str:
        """With the lab's own paths made relative."""
        return self._lab.sub(lambda found: "" if found[1] else ".", text)

    def cleaned(self, text: str) -> str:
        """Of any other path, only the last name is left."""
        for name, value in self._secrets.items():
            text = text.replace(value, f"${name}")
        return _PATH.sub(
            lambda found: f"{found[1]}…/{Path(found[2]).name}" if _is_path(found) else found[0],
            self.in_the_lab(text),
        )

    def check(self, name: str, content: bytes) -> None:
        """For what must go into the archive unchanged."""
        found = next((what for what, text in self._forbidden.items() if text.encode() in content), None)
        if _SECRET_FILE.fullmatch(Path(name).name) or _PRIVATE_KEY.search(content):
            found = "credentials, or something that looks like them"
        if found:
            raise UserError(
                f"{name}: holds {found}, which must not go into an archive. Take that out, measure again, "
                "and then pack the run."
            )
