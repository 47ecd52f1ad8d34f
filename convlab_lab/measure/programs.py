"""Runs a program or a shell command in a worker, and gives its time and its output."""

import math
import os
import re
import resource
import shlex
import shutil
import signal
import statistics
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from glob import glob
from pathlib import Path
from typing import NamedTuple

from convlab_base import linux
from convlab_lab.measure.observing import READ, WRITTEN, Observer
from convlab_lab.measure.outputs import Outputs
from convlab_lab.measure.subject import CaseFailed, CaseWrong, Context

SHELL = "/bin/sh"
MOST_OUTPUT = 10**9  # bytes, of one stream or file
SHELL_RUNS = 9  # of an empty command, whose median time is left out
LEAST_SECONDS = 1e-6
# A process inherits its parent's peak memory, so a small shell starts the program and leaves it to us.
_ORPHANING = 'exec 3<&0; "$@" <&3 3<&- & echo $! >"$0"'


@dataclass(frozen=True)
class Run:
    """A `command` runs in a shell: in its build's folder if it has one. Otherwise the built program runs."""

    args: tuple[str, ...] = ()
    command: str | None = None
    stdin: Path | None = None
    outputs: tuple[str, ...] = ()  # the files that it writes
    own_time: str | None = None  # a pattern, whose group is the seconds that it prints
    inputs: tuple[Path, ...] = ()  # what else it reads
    variables: Mapping[str, str] = field(default_factory=dict)


class Outcome(NamedTuple):
    seconds: float
    outputs: Outputs
    peak_bytes: float


def _mirror(source: Path, target: Path, outputs: list[Path]) -> None:
    """Links to all that is in `source` but the outputs, so that those are written into `target`."""
    target.mkdir()
    firsts = {path.parts[0] for path in outputs}
    for path in source.iterdir() if source.is_dir() else ():
        if path.name not in firsts:
            (target / path.name).symlink_to(path)
    for name in {path.parts[0] for path in outputs if path.parts[1:]}:
        _mirror(source / name, target / name, [Path(*p.parts[1:]) for p in outputs if p.parts[0] == name])


def _named_by(run: Run) -> list[Path]:
    """The programs and files that its words name, as far as a shell's syntax shows them."""
    words = list(run.args)
    with suppress(ValueError):
        lexer = shlex.shlex(run.command or "", posix=True, punctuation_chars=True)
        lexer.whitespace_split = True
        words += lexer
    read = [word for before, word in zip(["", *words], words, strict=False) if not before.endswith(">")]
    parts = {part for word in read for part in (word, word.rpartition("=")[2])}
    names = [os.path.expanduser(os.path.expandvars(part)) for part in parts]  # noqa: PTH111
    found = [match for name in names if name for match in glob(name)]  # noqa: PTH207
    found += filter(
        None, (shutil.which(name, path=run.variables.get("PATH")) for name in names if run.command)
    )
    return [Path(name).absolute() for name in found if name not in run.outputs]


def files_under(path: Path) -> list[Path]:
    """But not a run's own, nor hidden folders such as git's."""
    if not path.is_dir():
        return [path]
    found = []
    for folder, folders, files in os.walk(path):
        if Path(folder) == Path.cwd():
            folders[:] = set(folders) - {"results", "comparison"}
        folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
        found += [Path(folder), *(Path(folder, name) for name in files)]
    return found


def _stamp(path: Path) -> int | None:
    return path.stat().st_ctime_ns if path.is_file() else None


class Runner:
    def __init__(self, run: Run, context: Context) -> None:
        self._run, self._scratch = run, Path(context.scratch)
        self._streams = {name: os.memfd_create(name) for name in ("stdout", "stderr")}
        threads = dict.fromkeys(("OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(context.threads))
        self._variables = {**os.environ, **threads, **run.variables}
        self._read = self._note_inputs(context) if context.screening else {}
        self._program, self._words = SHELL, ["sh", "-c", run.command or ""]
        if context.artifact:
            self._enter(Path(context.artifact))
        resource.setrlimit(resource.RLIMIT_FSIZE, (MOST_OUTPUT, resource.getrlimit(resource.RLIMIT_FSIZE)[1]))
        # These also take the page faults of a new worker's first start of a process.
        empty = [
            self._start_and_wait(SHELL, ["sh", "-c", ""])[0]
            for _ in range(SHELL_RUNS if run.command or context.screening else 1)
        ]
        self.start_seconds = statistics.median(empty)
        self.shell_seconds = self.start_seconds if run.command else 0.0
        self._unchecked: Outcome | None = None

    def loop(self, calls: int) -> float:
        seconds = 0.0
        for _ in range(calls):
            self._unchecked = self.once()
            seconds += self._unchecked.seconds
        return seconds

    def call(self, measures_memory: bool = False) -> Outcome:
        """A check takes the last timed run, if there is one, and so costs no further run."""
        outcome, self._unchecked = self._unchecked or self.once(measures_memory), None
        return outcome

    def _note_inputs(self, context: Context) -> dict[Path, int | None]:
        """What another process opens cannot be seen. A built folder's files are its build's reads."""
        run = self._run
        named = [] if context.artifact and run.command else _named_by(run)
        named = [path for path in named if path.is_file() or (path.is_dir() and path != path.parent)]
        files = [
            file for path in (*named, *run.inputs, *filter(None, [run.stdin])) for file in files_under(path)
        ]
        for file in files:
            Observer.current.note(file, READ)
        return {file: _stamp(file) for file in files}

    def _enter(self, artifact: Path) -> None:
        """A program that we built runs in a folder of its own, and so overwrites none of the user's files."""
        here, outputs = Path.cwd(), list(map(Path, self._run.outputs))
        _mirror(artifact if artifact.is_dir() else here, self._scratch / "work", outputs)
        os.chdir(self._scratch / "work")
        if artifact.is_dir():
            # Its own libraries in this layout, and not those of the folder that it was linked in.
            folders = sorted({str(path.parent) for path in artifact.rglob("*.so*")})
            folders += filter(None, [self._variables.get("LD_LIBRARY_PATH")])
            self._variables |= {"LD_LIBRARY_PATH": os.pathsep.join(folders)} if folders else {}
        else:
            args = [str(here / word) if word.startswith("../") else word for word in self._run.args]
            (self._scratch / "program").symlink_to(artifact)  # so that every build has the same name
            self._program, self._words = "../program", ["../program", *args]

    def _start_and_wait(self, program: str, words: list[str]) -> tuple[float, int]:
        actions: list[tuple[object, ...]] = [
            (os.POSIX_SPAWN_OPEN, 0, self._run.stdin or os.devnull, os.O_RDONLY, 0)
        ]
        actions += [
            (os.POSIX_SPAWN_DUP2, stream, number) for number, stream in enumerate(self._streams.values(), 1)
        ]
        ignored = signal.SIGPIPE, signal.SIGXFSZ  # by Python, which a program would inherit
        variables = dict(self._variables)
        start = time.perf_counter()
        try:
            pid = os.posix_spawn(program, words, variables, file_actions=actions, setsigdef=ignored)
        except OSError as error:
            raise CaseFailed(f"it could not be started: {error}") from error
        status = os.waitpid(pid, 0)[1]
        return time.perf_counter() - start, status

    def _with_peak(self) -> tuple[float, int, float]:
        linux.adopt_orphans()
        note, start = self._scratch / "pid", time.perf_counter()
        self._start_and_wait(SHELL, ["sh", "-c", _ORPHANING, str(note), self._program, *self._words[1:]])
        try:
            _, status, usage = os.wait4(int(note.read_text()), 0)
        except ChildProcessError:  # it had ended before the shell did
            self._take_streams()
            return *self._start_and_wait(self._program, self._words), math.nan
        return time.perf_counter() - start, status, usage.ru_maxrss * 1024

    def _take_streams(self) -> dict[str, bytes]:
        taken = {}
        for name, stream in self._streams.items():
            if (size := os.fstat(stream).st_size) >= MOST_OUTPUT:
                raise CaseFailed(f"it was stopped after it had written {MOST_OUTPUT // 10**9} GB to {name}")
            taken[name] = os.pread(stream, size, 0)
            os.ftruncate(stream, 0)
            os.lseek(stream, 0, os.SEEK_SET)
        return taken

    def once(self, measures_memory: bool = False) -> Outcome:
        before = {name: _stamp(Path(name)) for name in self._run.outputs}
        if measures_memory:
            seconds, status, peak = self._with_peak()
        else:
            (seconds, status), peak = self._start_and_wait(self._program, self._words), math.nan
        outputs = self._take_streams()
        for file in [file for file, stamp in self._read.items() if _stamp(file) != stamp]:
            Observer.current.note(file, WRITTEN)
        if code := os.waitstatus_to_exitcode(status):
            ending = f"crashed: {signal.Signals(-code).name}" if code < 0 else f"exited with status {code}"
            said = outputs["stderr"][-300:].decode(errors="replace").strip().rpartition("\n")[2]
            raise CaseFailed(f"the program {ending}" + (f" ({said})" if said else ""))
        for name, stamp in before.items():
            if _stamp(Path(name)) in (None, stamp):
                raise CaseWrong(f"it did not write {name}")
            outputs[name] = Path(name).read_bytes()
            if Path.cwd().is_relative_to(self._scratch):
                Path(name).unlink()
        seconds = self._own_seconds(outputs) if self._run.own_time else seconds - self.shell_seconds
        return Outcome(max(seconds, LEAST_SECONDS * (not self._run.own_time)), outputs, peak)

    def _own_seconds(self, outputs: dict[str, bytes]) -> float:
        """Takes that text out of the outputs."""
        pattern = re.compile(str(self._run.own_time).encode(), re.M)
        for name in self._streams:
            if found := pattern.findall(outputs[name]):
                outputs[name] = pattern.sub(b"", outputs[name])
                if len(found) > 1:
                    raise CaseFailed(
                        f"own_time matches {len(found)} places in its {name}, and must match one"
                    )
                with suppress(ValueError):
                    if 0 < (seconds := float(found[0])) < math.inf:
                        return seconds
                raise CaseFailed(
                    f"own_time finds {found[0].decode(errors='replace')!r}, which is no time above 0"
                )
        raise CaseFailed("own_time matches nothing that it printed")
