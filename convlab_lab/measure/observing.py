"""Notes which files a process and its forks read. It needs only the standard library.

`note_loaded` costs nothing afterwards. `watch` installs an audit hook, which cannot be removed and slows
calls such as id(), so it belongs only in processes that take no sample.
"""

from __future__ import annotations

import json
import os
import sys
import sysconfig
from importlib.util import source_from_cache
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any, ClassVar

READ, WRITTEN = "read", "written"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_OWN = str(Path(__file__).parents[2] / "convlab")  # starts the paths of all three packages


class Observer:
    current: ClassVar[Observer]  # of this process

    def __init__(self, log: str) -> None:
        self._log = os.open(log, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        Observer.current = self
        self._noted: set[tuple[str, str]] = set()
        self._newest = ""  # of the modules that have been noted
        sys.dont_write_bytecode = True  # Python would trust it after an edit within the same second

    def note(self, name: Any, use: str = READ, only_if_absent: bool = False) -> None:
        if not isinstance(name, (str, bytes, os.PathLike)) or (os.fsdecode(name), use) in self._noted:
            return
        path = os.path.join(os.getcwd(), os.fsdecode(name))  # noqa: PTH109, PTH118
        try:
            found = os.stat(path)  # noqa: PTH116
            stamp = [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]
        except (OSError, ValueError):
            stamp = None
        if not (stamp and only_if_absent):
            self._noted.add((path, use))
            os.write(self._log, json.dumps([path, use, stamp]).encode() + b"\n")

    def note_loaded(self) -> None:
        """The modules and shared libraries that this process has now."""
        for name in list(takewhile(self._newest.__ne__, reversed(sys.modules))):
            module = sys.modules.get(name)
            file = getattr(module, "__dict__", {}).get("__file__")
            if isinstance(file, str) and file.startswith("/"):
                self.note(file)
        self._newest = next(reversed(sys.modules))
        if Path("/proc/self/maps").exists():
            for line in Path("/proc/self/maps").read_bytes().splitlines():
                fields = line.split(None, 5)
                if b"x" in fields[1] and fields[-1].startswith(b"/") and not line.endswith(b"(deleted)"):
                    self.note(fields[-1])

    def watch(self) -> None:
        """From now on, also the files that Python code opens, lists, or looks for in vain."""
        sys.addaudithook(self._heard)

    def _heard(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            self._opened(arguments[0], arguments[2])
        elif event == "sqlite3.connect" or (event == "ctypes.dlopen" and "/" in str(arguments[0])):
            self.note(arguments[0])
        elif event == "subprocess.Popen" and _is_users(sys._getframe(1)):
            for word in arguments[1] if isinstance(arguments[1], (list, tuple)) else ():
                if os.path.isfile(word):  # noqa: PTH113
                    self.note(word)
        elif event in ("os.listdir", "os.scandir"):
            caller = sys._getframe(1)
            if "importlib" not in caller.f_code.co_filename and _is_users(caller):
                self.note(arguments[0] or ".")
        elif event == "import" and _is_users(sys._getframe(1), through="<"):
            self._looked_for(arguments[0])

    def _opened(self, name: Any, flags: int) -> None:
        if isinstance(name, str) and name.endswith(".pyc") and "__pycache__" in name:
            name = source_from_cache(name) if name.count(".", name.rindex("/")) in (2, 3) else None
            flags = os.O_RDONLY
        if flags & (os.O_TRUNC | os.O_APPEND | os.O_EXCL | os.O_WRONLY):
            self.note(name, WRITTEN)
        elif not (isinstance(name, (str, os.PathLike)) and os.path.isdir(name)):  # noqa: PTH112
            self.note(name)

    def _looked_for(self, module: str) -> None:
        """A module that appears later would be imported, or would hide the one that was."""
        parent, _, name = module.rpartition(".")
        for folder in map(str, getattr(sys.modules.get(parent), "__path__", ()) if parent else sys.path):
            if "-packages" in folder or not (folder.startswith(_STANDARD_LIBRARY) or folder.endswith(".zip")):
                for ending in ("", ".py", sysconfig.get_config_var("EXT_SUFFIX")):
                    self.note(f"{folder or '.'}/{name}{ending}", only_if_absent=True)


def _is_users(frame: FrameType | None, through: str = _STANDARD_LIBRARY) -> bool:
    """Whether the caller, past the files that start as `through` does, is no library's and not convlab's."""
    while frame:
        file = frame.f_code.co_filename
        if "-packages/" in file or not file.startswith((through, "<")):
            return "-packages/" not in file and not file.startswith((_OWN, _STANDARD_LIBRARY))
        frame = frame.f_back
    return False


def seen_in(log: Path) -> list[tuple[Path, tuple[int, ...] | None]]:
    """Each file that was read, with its stamp then. One that the code also wrote is no input."""
    seen, written = [], set()
    for line in log.read_bytes().splitlines() if log.exists() else ():
        path, use, stamp = json.loads(line)
        if use == WRITTEN:
            written.add(path)
        else:
            seen.append((path, stamp and tuple(stamp)))
    return [(Path(path), stamp) for path, stamp in seen if path not in written]
