"""A harness's servers, one for each environment, and the data that they hold for the group being timed."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

from convlab_lab.files import scratch_folder
from convlab_lab.measure.environment import Environment
from convlab_lab.measure.model import Case, Group, calls_in, modules_of
from convlab_lab.measure.observing import seen_in
from convlab_lab.measure.processes import Fork, Launcher
from convlab_lab.measure.subject import Call

Seen = list[tuple[Path, tuple[int, ...] | None]]  # each file that was read, with its stamp then
_READ_AT_START = ("LD_", "GLIBC_", "MALLOC_", "PYTHON")
SMALL_CASE_BYTES = 100e6  # up to here, it costs little to make a group's data a second time

own = calls_in(__package__)


def _environment_of(case: Case) -> Environment:
    """Of the case's server. Our C++ kernels need many workers, and torch makes each slow to fork and end."""
    is_plain = case.sampling.is_stateless and case.memory <= SMALL_CASE_BYTES
    return replace(case.environment.of_server, is_lean=case.environment.is_lean or is_plain)


def _key(group: Group, case: Case) -> str:
    return repr((_environment_of(case), group.data_of(case)))


class Servers:
    """Watched servers note every file that is opened. That slows them, so they take no samples."""

    def __init__(self, timeout: float, is_watched: bool = False) -> None:
        self._timeout, self._is_watched = timeout, is_watched
        self._launchers: dict[str, Launcher] = {}
        self._servers: dict[str, tuple[Fork, set[str]]] = {}  # each with the modules that it has imported
        self._holders: dict[str, Fork] = {}
        self._scratch = scratch_folder()
        self._logs: dict[Path | None, Path] = {}  # by the environments' folder
        self._seen: dict[Path | None, Seen] = {}
        self.is_closed = False

    def _launcher(self, environment: Environment) -> Launcher:
        variables = {
            name: value
            for name, value in environment.variables.items()
            if name.startswith(_READ_AT_START) and name != "PYTHONPATH"
        }
        options = environment.python, variables, environment.thread_cache
        if repr(options) not in self._launchers:
            self._launchers[repr(options)] = Launcher(*options)
        return self._launchers[repr(options)]

    def server(self, environment: Environment, modules: Collection[str] = ()) -> Fork:
        """It imports in the background, until something is asked of it."""
        environment = environment.of_server
        if repr(environment) not in self._servers:
            log = self._logs.setdefault(environment.folder, Path(self._scratch.name, str(len(self._logs))))
            what = _file_of(environment.preloads) or "convlab"
            server = Fork(self._launcher(environment), self._timeout, f"{what}: the process that imports it")
            server.send("observe", str(log), self._is_watched)
            server.send("enter", own("environment:enter", environment=environment, modules=modules))
            self._servers[repr(environment)] = server, set(modules)
        server, imported = self._servers[repr(environment)]
        if missing := sorted(set(modules) - imported):
            server.send("ask", own("environment:import_all", modules=missing))
            imported.update(missing)
        return server

    def start(self, groups: Iterable[Group]) -> None:
        wanted: dict[str, tuple[Environment, set[str]]] = {}
        for group in groups:
            for case in group.cases:
                environment = _environment_of(case)
                _, modules = wanted.setdefault(repr(environment), (environment, set()))
                modules.update(modules_of([replace(group, cases=(case,))]))
        for environment, modules in wanted.values():
            self.server(environment, sorted(modules))

    def holds(self, group: Group) -> bool:
        return any(_key(group, case) in self._holders for case in group.cases)

    def holder(self, group: Group, case: Case) -> Fork:
        """The process that has the case's data. Other groups' data is dropped to make room."""
        if _key(group, case) not in self._holders:
            self._drop_data(keep={_key(group, each) for each in group.cases})
            data = group.data_of(case)
            what = f"{_file_of([data]) or 'a workload'}: the process that makes its inputs and reference"
            holder = Fork(self.server(_environment_of(case)), self._timeout, what)
            holder.ask("make", data)
            holder.measure_memory()
            self._holders[_key(group, case)] = holder
        return self._holders[_key(group, case)]

    @property
    def shared_bytes(self) -> int:
        return sum(holder.shared_bytes for holder in self._holders.values())

    def _drop_data(self, keep: Collection[str] = ()) -> None:
        for key in set(self._holders) - set(keep):
            self._holders.pop(key).close()

    def seen(self) -> dict[Path | None, Seen]:
        return self._seen if self.is_closed else {folder: seen_in(log) for folder, log in self._logs.items()}

    def close(self, is_orderly: bool = True) -> None:
        """An orderly end waits for each process, so that the workers' CPU time counts as this job's."""
        if self.is_closed:
            return
        if is_orderly:
            self._drop_data()
            for server, _ in self._servers.values():
                server.close()
        for launcher in self._launchers.values():
            launcher.close()
        self._seen, self.is_closed = self.seen(), True
        self._scratch.cleanup()


def _file_of(calls: Iterable[Call]) -> Path | None:
    return next((call.arguments["file"] for call in calls if "file" in call.arguments), None)
