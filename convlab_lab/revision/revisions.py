"""What git says of a folder, and a copy of one of its revisions. Nothing here changes the repository."""

import os
import shutil
import subprocess
from pathlib import Path

from convlab_base.errors import UserError

# A git hook sets these, and they would point every command at the user's repository.
GIT_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
SUBMODULE = "160000"  # the mode of one in a tree


def _git(folder: Path, *arguments: str | Path, **env: str) -> subprocess.CompletedProcess[str]:
    inherited = {name: value for name, value in os.environ.items() if name not in GIT_VARIABLES}
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(
        command, cwd=folder, env=inherited | env, capture_output=True, text=True, errors="surrogateescape"
    )


def _listed(folder: Path, *arguments: str | Path) -> list[str]:
    return _git(folder, *arguments).stdout.split("\0")[:-1]


def revision_of(folder: Path) -> str | None:
    """With "-dirty" if a tracked file has changed. None outside a repository."""
    if not shutil.which("git") or not (name := _git(folder, "describe", "--always").stdout.strip()):
        return None
    return f"{name}-dirty" if _git(folder, "status", "--porcelain", "--untracked-files=no").stdout else name


def find(revision: str, key: str = "--against") -> tuple[Path, str]:
    """The root of the repository around here, and the revision's commit."""
    here = Path.cwd()
    if (found := _git(here, "rev-parse", "--show-toplevel")).returncode:
        raise UserError(f"{key} needs a git repository, and in {here} git says: {found.stderr.strip()}")
    root = Path(found.stdout.removesuffix("\n"))
    asked = _git(root, "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}")
    if asked.returncode:
        raise UserError(f'{key}: {root} has no revision "{revision}". In a shallow clone, fetch it first.')
    return root, asked.stdout.strip()


def files_in(root: Path, *options: str) -> list[Path]:
    """What `git ls-files` lists in the working tree and its submodules. A whole repository is left out."""
    found = [root / name for name in _listed(root, "ls-files", "-z", *options) if not name.endswith("/")]
    entries = _listed(root, "ls-files", "-z", "--stage")
    submodules = {root / entry.partition("\t")[2] for entry in entries if entry.startswith(SUBMODULE)}
    for submodule in sorted(submodules):
        found += files_in(submodule, *options) if (submodule / ".git").exists() else []
    return [path for path in found if path not in submodules and os.path.lexists(path)]


def _git_folder(folder: Path) -> Path | None:
    asked = (folder / ".git").exists() and _git(folder, "rev-parse", "--absolute-git-dir").stdout
    return Path(asked.removesuffix("\n")) if asked else None


def check_out(root: Path, commit: str, copy: Path, stores: tuple[Path, ...] = ()) -> None:
    """Writes the commit's files into `copy`, with each submodule's at the commit that it then had."""
    copy.mkdir(parents=True, exist_ok=True)
    holding = (store for store in (_git_folder(root), *stores) if store and store.is_dir())
    places = [(f"--git-dir={store}", f"--work-tree={copy}") for store in holding]
    place = next((p for p in places if not _git(copy, *p, "cat-file", "-e", commit).returncode), None)
    if not places:
        return  # a submodule that has never been checked out, so today's side lacks it too
    if not place:
        raise UserError(f"--against: {root} does not have the commit {commit}. Run `git fetch` in it first.")
    # Through an index of its own, since `git archive` would leave out what is marked export-ignore.
    index = copy / ".convlab-index"
    for step in (["read-tree", commit], ["checkout-index", "--all", "--force"]):
        if (
            done := _git(copy, *place, "-c", "core.splitIndex=no", *step, GIT_INDEX_FILE=str(index))
        ).returncode:
            raise UserError(f"--against: {commit} of {root} cannot be copied: {done.stderr.strip()}")
    index.unlink()
    # A submodule that has since been moved or removed is still stored under its name.
    settings = _listed(
        copy, "config", "-z", "--file", ".gitmodules", "--get-regexp", r"^submodule\..*\.path$"
    )
    pairs = (setting.split("\n", 1) for setting in settings)
    names = {path: key.removeprefix("submodule.").removesuffix(".path") for key, path in pairs}
    modules = Path(_git(copy, *place, "rev-parse", "--git-path", "modules").stdout.removesuffix("\n"))
    for entry in _listed(copy, *place, "ls-tree", "-r", "-z", commit):
        if entry.startswith(SUBMODULE):
            facts, _, path = entry.partition("\t")
            check_out(root / path, facts.split()[2], copy / path, (modules / names.get(path, path),))


def lend_history(root: Path, commit: str, copy: Path) -> None:
    """Makes the copy a repository at that commit, for a build that asks git for its version."""
    clone = copy.with_name("clone")
    _git(root, "clone", "--quiet", "--shared", "--no-checkout", root, clone)
    if (clone / ".git").is_dir():
        (clone / ".git").rename(copy / ".git")
        _git(copy, "reset", "--quiet", commit)
