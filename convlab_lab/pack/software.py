"""The software that an archive needs: convlab itself as a wheel, and the version of every other package."""

import base64
import hashlib
import tomllib
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from convlab_base.paths import PACKAGES, ROOT, WORKFLOW

NAME = "convlab"
WHEEL = "Wheel-Version: 1.0\nGenerator: convlab pack\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def _files() -> Iterator[tuple[str, Path]]:
    """Each file's name in a wheel, and its place here."""
    places = {package.name: package for package in PACKAGES}
    if WORKFLOW == ROOT:  # a checkout has the workflow beside the packages
        project = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
        included = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
        places |= {name: ROOT / source for source, name in included.items()}
    for name, place in places.items():
        for path in sorted([place, *place.rglob("*")]):
            within = path.relative_to(place)
            if path.is_file() and not any(part.startswith((".", "__pycache__")) for part in within.parts):
                yield (name / within).as_posix(), path


def write_wheel(folder: Path) -> Path:
    """Of the very code that runs now, which no index need have."""
    own = metadata.distribution(NAME)
    info, wheel = f"{NAME}-{own.version}.dist-info", folder / f"{NAME}-{own.version}-py3-none-any.whl"
    contents = {name: path.read_bytes() for name, path in _files()}
    contents |= {
        f"{info}/{name}": str(own.read_text(name)).encode() for name in ("METADATA", "entry_points.txt")
    }
    contents[f"{info}/WHEEL"] = WHEEL.encode()
    hashes = (base64.urlsafe_b64encode(hashlib.sha256(content).digest()) for content in contents.values())
    lines = [
        f"{name},sha256={digest.decode().rstrip('=')},{len(content)}\n"
        for (name, content), digest in zip(contents.items(), hashes, strict=True)
    ]
    contents[f"{info}/RECORD"] = "".join([*lines, f"{info}/RECORD,,\n"]).encode()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in contents.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return wheel


def _installed_for(names: list[str]) -> dict[str, metadata.Distribution]:
    """Those packages and all that they require, as far as they are installed."""
    found, seen, waiting = {}, set(), [(name, "") for name in names]
    while waiting:
        name, extra = waiting.pop()
        if (key := (canonicalize_name(name), extra)) in seen:
            continue
        seen.add(key)
        with suppress(metadata.PackageNotFoundError):
            found[str(key[0])] = package = metadata.distribution(name)
            for needed in map(Requirement, package.requires or ()):
                if not needed.marker or needed.marker.evaluate({"extra": extra}):
                    waiting += [(needed.name, each) for each in ("", *needed.extras)]
    return found


def requirements(timed: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """The pins, with the `timed` versions before today's, and the packages that came from no index."""
    installed = _installed_for([NAME, *timed])
    versions = {name: package.version for name, package in installed.items()}
    versions |= {str(canonicalize_name(name)): version for name, version in timed.items()}
    del versions[NAME]
    # conda notes a folder as the origin of every package that it has built.
    local = [
        name
        for name, package in installed.items()
        if name != NAME
        and package.read_text("direct_url.json")
        and "conda" not in str(package.read_text("INSTALLER"))
    ]
    # A build's label, such as +cpu, is known only to its maker's own index.
    pins = [f"{name}=={version.partition('+')[0]}" for name, version in versions.items() if name not in local]
    return sorted(pins), sorted(local)
