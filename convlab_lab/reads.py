"""What a build or a timed job read, as a run stores it, and whether all that is still the same."""

import os
import re
import sys
import sysconfig
import tempfile
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from convlab_base.paths import CSRC, LAB, PACKAGES, ROOT, cache_dir
from convlab_lab.files import fingerprint, sha256

# By each file's portable name: its SHA-256, or None if it was looked for and was not there.
Reads = dict[str, str | None]
Stamp = tuple[int, ...] | None  # changes whenever a file is written to
OWN, ENVIRONMENT, HOME = "$CONVLAB/", "$VIRTUAL_ENV/", "~/"
UNSTEADY = "changed while it was in use"  # in place of a hash, so that it never matches
_SYSTEM_STATE = re.compile(r"/(proc|sys|etc|dev(?!/shm)|run(?!/media))/")
_SCRATCH = (".convlab-", "torchinductor_")
# Workers import these along with an experiment's package. They plan, judge and draw, and time nothing.
_NEVER_TIMED = re.compile(
    r"^(analysis|report|toolchain|pipeline)/"
    r"|\b(__init__|cases|claims|figures|names|means|contests|older_runs|units)\.py$"
)
_VERSION_FILE = ".dist-info/METADATA"


def stamp(path: Path | str) -> Stamp:
    try:
        found = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns


@cache
def _digest(path: Path, version: Stamp) -> str | None:
    try:
        if path.is_dir():
            return fingerprint(sorted(p.name for p in path.iterdir() if not p.name.startswith((".", "__"))))
        return sha256(path) if path.is_file() else None
    except OSError:
        return None


def digest(path: Path) -> str | None:
    """Of a file's content, or of the names in a folder."""
    return _digest(path, stamp(path))


def _is_in(path: Path, *folders: Path | str) -> bool:
    """As `is_relative_to` for any of the folders. That is too slow for a job's thousands of files."""
    return f"{path}/".startswith(tuple(f"{str(folder).rstrip('/')}/" for folder in folders))


def _whole(path: Path) -> Path:
    """Links stay, so that pointing one elsewhere shows. Only `..` needs them followed."""
    if _is_in(path, tempfile.gettempdir()) and _is_in(path.resolve(), *PACKAGES):
        return path.resolve()  # under conda, workers reach convlab through temporary links
    return path.parent.resolve() / path.name if ".." in path.parts else path


def portable(path: Path, folder: Path) -> str:
    """A name that still finds the file after the lab in `folder` has been renamed or copied."""
    path, prefix, home = _whole(folder / path), Path(sys.prefix), Path.home()
    if _is_in(path, *PACKAGES, CSRC):
        return f"{OWN}{path.relative_to(ROOT)}"
    if _is_in(path, prefix) and not _is_in(prefix, "/usr"):
        return f"{ENVIRONMENT}{path.relative_to(prefix)}"
    shared = Path(os.path.commonpath([path, folder]))
    if shared == folder or shared not in (home, *home.parents, Path(tempfile.gettempdir())):
        return os.path.relpath(path, folder)
    return f"{HOME}{path.relative_to(home)}" if path.is_relative_to(home) and home.name else str(path)


def located(name: str, folder: Path) -> Path:
    for start, place in ((OWN, ROOT), (ENVIRONMENT, Path(sys.prefix)), (HOME, Path.home())):
        if name.startswith(start):
            return place / name.removeprefix(start)
    return folder / name


@cache
def _installed_in(site: Path) -> dict[str, list[Path]]:
    """For each top-level name in a folder of packages, the descriptions of those that provide it."""
    found: dict[str, list[Path]] = {}
    for info in site.glob("*.dist-info"):
        listing = info / "RECORD"
        lines = listing.read_text(errors="replace").splitlines() if listing.exists() else []
        names = {line.partition("/")[0].partition(",")[0] for line in lines}
        for name in names | {info.name.partition("-")[0]}:
            found.setdefault(name, []).append(info / "METADATA")
    return found


@cache
def _sites_around(folder: Path) -> list[Path]:
    """The folders of packages that hold this folder, or are it, the nearest first."""
    return [site for site in (folder, *folder.parents) if _installed_in(site)]


@cache
def _python_folder(name: str) -> str:
    return sysconfig.get_path(name)


def _stand_ins(path: Path) -> list[Path]:
    """A released package's version stands for its thousands of files. One built from a folder has both."""
    if _is_in(path, *PACKAGES, CSRC):
        return [path]
    for site in _sites_around(path.parent) if path.name else ():
        name = path.parts[len(site.parts)]
        if versions := _installed_in(site).get(name) or _installed_in(site).get(name.partition(".")[0]):
            is_local = any(version.with_name("direct_url.json").exists() for version in versions)
            return versions if site.name.endswith("-packages") and not is_local else [*versions, path]
    is_python = _is_in(path, _python_folder("stdlib")) and "site-packages" not in path.parts
    return [] if is_python or _is_in(path, _python_folder("include")) else [path]


def _is_input(path: Path, folder: Path, builds: Path) -> bool:
    if _is_in(path, LAB):
        return not _NEVER_TIMED.search(str(path.relative_to(LAB)))
    apart = path.relative_to(os.path.commonpath([path, folder]))  # the lab itself may lie in any such place
    is_scratch = _is_in(path, builds) or any(part.startswith(_SCRATCH) for part in apart.parts)
    is_listing = path.parent.suffix in (".dist-info", ".egg-info")  # a search for plugins opens them all
    return not (
        is_scratch or is_listing or (apart.parts == path.parts[1:] and _SYSTEM_STATE.match(str(path)))
    )


def recorded(seen: Iterable[tuple[Path, Stamp]], folder: Path) -> Reads:
    """`seen` has each file with its stamp from when it was read, so a hash is of what was really used."""
    reads: Reads = {}
    builds = cache_dir()
    named = cache(partial(portable, folder=folder))  # one file stands in for thousands
    for given, then in set(seen):
        if not _is_input(path := _whole(folder / given), folder, builds):
            continue
        for stand_in in _stand_ins(path) if then else [path]:
            name, content = named(stand_in), digest(stand_in)
            is_steady = stamp(path) == then or (then and path.is_dir())
            reads[name] = content if is_steady and reads.get(name) != UNSTEADY else UNSTEADY
    return dict(sorted(reads.items()))


def merged(parts: Iterable[Reads]) -> Reads:
    reads: Reads = {}
    for part in parts:
        reads |= {
            name: value if reads.get(name, value) == value else UNSTEADY for name, value in part.items()
        }
    return dict(sorted(reads.items()))


def first_change(reads: Mapping[str, str | None], folder: Path) -> str | None:
    """Says which file is no longer as it was read, if any."""
    for name, content in reads.items():
        if (now := digest(located(name, folder))) != content:
            if name.endswith(_VERSION_FILE):
                return "the package {} is no longer version {}".format(*_package(name))
            return f"{name} {'is new' if content is None else 'has changed' if now else 'is gone'}"
    return None


def _package(name: str) -> tuple[str, str]:
    package, _, version = Path(name).parent.stem.partition("-")
    return package, version


def packages_in(reads: Reads) -> dict[str, str]:
    return dict(_package(name) for name in reads if name.endswith(_VERSION_FILE))


def is_users(name: str) -> bool:
    """Whether the file belongs to the lab or the project around it."""
    return not name.startswith((OWN, ENVIRONMENT, HOME, "/"))
