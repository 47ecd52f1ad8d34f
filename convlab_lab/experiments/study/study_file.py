"""Imports a study's file, and says what is wrong with it."""

import inspect
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType, SimpleNamespace

from convlab_base.errors import UserError
from convlab_lab.measure.subject import CaseFailed, CaseSkipped
from convlab_lab.measure.user_code import blamed_on, import_file

MAX_VARIANTS = 100
_local_modules: set[str] = set()  # the names of the user's modules, which two revisions of a study share
_SEARCH_PATH = list(sys.path)


@contextmanager
def stopping_the_job(file: Path) -> Iterator[None]:
    """For an error that no variant is to blame for."""
    try:
        with blamed_on(str(file)):
            yield
    except (CaseFailed, CaseSkipped) as failure:
        raise UserError(str(failure)) from failure


class StudyFile:
    """A study's module, with the local modules that it has imported."""

    def __init__(self, path: Path, roots: tuple[Path, ...]) -> None:
        self.path, self._roots = path, roots
        self._modules: dict[str, ModuleType] = {}
        with self.active(), stopping_the_job(path):
            self.module = import_file("convlab_study", str(path))
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # whatever the file asked for: each worker sets its own

    def activate(self) -> None:
        """Makes imports find this revision's modules, and no other's."""
        for name in _local_modules:
            sys.modules.pop(name, None)
        sys.modules.update(self._modules)
        sys.path[:] = [*map(str, self._roots), *_SEARCH_PATH]

    @contextmanager
    def active(self) -> Iterator[None]:
        self.activate()
        before = set(sys.modules)
        yield
        for name in set(sys.modules) - before:
            module = sys.modules[name]
            places = [getattr(module, "__file__", None) or "", *vars(module).get("__path__", ())]
            stem = name.partition(".")[0]
            if name == "convlab_study" or any(
                Path(place).is_relative_to(root / stem) or Path(place) == root / f"{stem}.py"
                for place in places
                for root in self._roots
            ):
                self._modules[name] = module
                _local_modules.add(name)

    @property
    def variants(self) -> dict[str, object]:
        return {str(name): variant for name, variant in getattr(self.module, "variants", {}).items()}


def check(file: Path, roots: tuple[Path, ...], axes: list[str], has_builds: bool) -> SimpleNamespace:
    """Its summary is the names of the variants."""
    study = StudyFile(file, roots)
    module, variants = study.module, getattr(study.module, "variants", {})
    if not callable(getattr(module, "inputs", None)):
        raise UserError(
            f"{file.name}: defines no function inputs({', '.join(axes)}), which returns the arguments."
        )
    try:
        inspect.signature(module.inputs).bind(**dict.fromkeys(axes))
    except TypeError as error:
        line = f", line {module.inputs.__code__.co_firstlineno}" if inspect.isfunction(module.inputs) else ""
        raise UserError(
            f"{file.name}{line}: inputs must take the study's axes by name "
            f"({', '.join(axes) or 'it has none'}): {error}."
        ) from error
    if not isinstance(variants, dict) or not all(map(callable, variants.values())):
        raise UserError(f'{file.name}: variants must be a dict of functions, as in {{"name": function}}.')
    if len(variants) > MAX_VARIANTS:
        raise UserError(f"{file.name}: has {len(variants)} variants; the limit is {MAX_VARIANTS}.")
    if odd := [name for name in study.variants if not (name.strip() and name.isprintable())]:
        raise UserError(f"{file.name}: the variant {odd[0]!r} needs a name of one line of visible text.")
    if has_builds and not callable(getattr(module, "make_call", None)):
        raise UserError(f"{file.name}: defines no make_call(library, *arguments), which `sources` needs.")
    if not has_builds and not variants:
        raise UserError(f'{file.name}: has nothing to time. Define variants = {{"name": function}}.')
    return SimpleNamespace(summary=list(study.variants))
