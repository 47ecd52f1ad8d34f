"""The one builder, for the rules, the searches and the gate alike."""

import shlex
import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from convlab_base.paths import CSRC
from convlab_lab.machine.host import Host
from convlab_lab.toolchain import cache, torch_options
from convlab_lab.toolchain.build import OWN_SOURCES, artifact_path, run_build
from convlab_lab.toolchain.dependencies import build_fingerprint
from convlab_lab.toolchain.direct import objects_of
from convlab_lab.toolchain.spec import Build, Built


class Builder:
    """Takes a build from the cache if nothing that it read has changed. A failure is never cached."""

    def __init__(self, host: Host, timeout: float) -> None:
        self._host, self._timeout = host, timeout
        self._built: dict[Build, Built] = {}

    def __call__(self, builds: Iterable[Build]) -> dict[Build, Built]:
        nameless = {build: replace(build, name="") for build in builds}
        objects = [part for build in nameless.values() for part in objects_of(build)]
        with ThreadPoolExecutor(self._host.usable_cores) as pool:
            for stage in (objects, nameless.values()):
                new = [build for build in dict.fromkeys(stage) if build not in self._built]
                self._built |= zip(new, pool.map(self._build, new), strict=True)
        cache.prune()
        return {build: _for_here(*self._built[key]) for build, key in nameless.items()}

    def cached(self, build: Build) -> Built | None:
        found = cache.find(build_fingerprint(build, self._host), Path.cwd())
        return found and (found[0], artifact_path(build, found[1]))

    def _build(self, build: Build) -> Built:
        if found := self.cached(build):
            return found
        entry = cache.new_entry(build_fingerprint(build, self._host))
        objects = [self._built[part] for part in objects_of(build)]
        record = run_build(build, self._host, entry, self._timeout, objects)
        if record.get("is_retried"):
            shutil.rmtree(entry)
        else:
            cache.keep(entry, record)
        return record, artifact_path(build, entry)


def is_slow(build: Build) -> bool:
    """Whether it is likely to take many seconds, as anything with torch or a build system does."""
    is_direct = build.kind in ("library", "program", "object")
    return not is_direct or torch_options.is_included_by(filter(Path.is_file, build.sources))


def _for_here(record: dict[str, Any], artifact: Path) -> Built:
    words = (
        [word.replace(OWN_SOURCES, str(CSRC)) for word in shlex.split(line)]
        for line in record.get("commands", ())
    )
    return record | {"commands": list(map(shlex.join, words))}, artifact
