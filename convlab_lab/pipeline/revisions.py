"""What git says of a folder, and a copy of one of its revisions. Nothing here changes the repository."""

import os
import shutil
import subprocess
from pathlib import Path

from convlab_base.errors import UserError


def _git(folder: Path, *arguments: str, **env: str) -> subprocess.CompletedProcess[str]:
    command = ["git", "--no-optional-locks", *arguments]
    return subprocess.run(command, cwd=folder, env=os.environ | env, capture_output=True, text=True)


def revision_of(folder: Path) -> str | None:
    """With "-dirty" if a tracked file has changed. None outside a repository."""
    if not shutil.which("git") or not (name := _git(folder, "describe", "--always").stdout.strip()):
        return None
    return f"{name}-dirty" if _git(folder, "status", "--porcelain", "--untracked-files=no").stdout else name


def check_out(revision: str, scratch: Path) -> tuple[Path, Path, str]:
    """Copies a revision of the repository around here. Returns its root, the copy's, and the commit."""
    here = Path.cwd()
    if (found := _git(here, "rev-parse", "--show-toplevel")).returncode:
        raise UserError(f"--against needs a git repository, and in {here} git says: {found.stderr.strip()}")
    root, copy = Path(found.stdout.removesuffix("\n")), scratch / "revision"
    commit = _git(
        root, "rev-parse", "--verify", "--short", "--end-of-options", f"{revision}^{{commit}}"
    ).stdout.strip()
    if not commit:
        raise UserError(
            f'--against: {root} has no revision "{revision}". In a shallow clone, fetch it first.'
        )
    # Through an index of its own, since `git archive` would leave out what is marked export-ignore.
    for step in (["read-tree", commit], ["checkout-index", "--all", f"--prefix={copy}/"]):
        if (done := _git(root, *step, GIT_INDEX_FILE=str(scratch / "index"))).returncode:
            raise UserError(f"--against: {revision} cannot be copied: {done.stderr.strip()}")
    return root, copy, commit
