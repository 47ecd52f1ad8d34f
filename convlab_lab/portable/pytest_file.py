"""A pytest-benchmark file, unchanged. A worker runs a test up to its `benchmark` call, and times there."""

from __future__ import annotations

import gc
import io
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import cache, partial
from pathlib import Path
from timeit import Timer
from typing import Any

from convlab_base.errors import UserError
from convlab_lab.measure.subject import CaseFailed, CaseSkipped, CaseWrong, Context, Subject
from convlab_lab.measure.user_code import blamed_on
from convlab_lab.portable.apart import apart

# The project's own options may be those of plugins that would time, trace or spread the tests.
OPTIONS = ["-p", "no:benchmark", "-p", "no:cacheprovider", "-p", "no:timeout", "-o", "addopts=", "-s"]
Prepare = Callable[[], Callable[[], Any]]  # makes the next call to time


class Benchmark:
    """Stands in for pytest-benchmark's fixture."""

    enabled, disabled, stats = True, False, None

    def __init__(self, request: Any, receive: Callable[[Prepare, Any, bool], Any]) -> None:
        self.name, self.fullname, self.group = request.node.name, request.node.nodeid, None
        self.extra_info: dict[str, Any] = {}
        self._receive = receive

    def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        call = partial(function, *args, **kwargs)
        return self._receive(lambda: call, None, False)

    def pedantic(
        self,
        target: Any,
        args: Any = (),
        kwargs: Any = None,
        setup: Any = None,
        teardown: Any = None,
        **counts: int,
    ) -> Any:
        """Its rounds and iterations are ours to choose."""

        def prepare() -> Callable[[], Any]:
            given, named = (setup and setup()) or (args, kwargs or {})
            return partial(target, *given, **named)

        return self._receive(prepare, teardown, bool(setup or teardown))


def _once(prepare: Prepare, teardown: Any) -> tuple[Any, float]:
    call: Any = prepare()
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    if teardown:
        teardown(*call.args, **call.keywords)
    return result, seconds


def _run_pytest(arguments: list[str], receive: Callable[[Prepare, Any, bool], Any]) -> Any:
    """Returns the plugin, which has the tests that were collected and the reports of what did not pass."""
    try:
        import pytest
    except ImportError as error:
        raise UserError("a study with `pytest` needs pytest, and this interpreter has none.") from error

    class Plugin:
        def __init__(self) -> None:
            self.tests: list[str] = []
            self.reports: list[Any] = []

        @pytest.fixture
        def benchmark(self, request: Any) -> Benchmark:
            return Benchmark(request, receive)

        def pytest_configure(self, config: Any) -> None:
            config.addinivalue_line("markers", "benchmark: options for pytest-benchmark")

        def pytest_collection_finish(self, session: Any) -> None:
            timed = (item for item in session.items if "benchmark" in getattr(item, "fixturenames", ()))
            self.tests = [item.nodeid.partition("::")[2] for item in timed]

        def pytest_runtest_logreport(self, report: Any) -> None:
            self.reports += [] if report.passed else [report]

        pytest_collectreport = pytest_runtest_logreport

    with redirect_stdout(io.StringIO()):
        pytest.main([*arguments, *OPTIONS], plugins=[plugin := Plugin()])
    return plugin


def _said(report: Any) -> str:
    if report.skipped:
        return str(getattr(report, "wasxfail", None) or report.longrepr[-1])
    crash = getattr(report.longrepr, "reprcrash", None)
    if crash:
        return f"{Path(crash.path).name}, line {crash.lineno}: {crash.message.splitlines()[0]}"
    lines = str(report.longrepr).splitlines()
    return next((line[1:].strip() for line in lines if line.startswith("E ")), lines[-1])


@cache
def collect(file: Path) -> list[str]:
    """The study's server does this once, so that its forks have the file's imports."""
    plugin = _run_pytest([str(file), "--collect-only"], lambda *unused: None)
    if plugin.reports:
        raise UserError(f"{file.name}: pytest cannot collect it: {_said(plugin.reports[0])}")
    if not plugin.tests:
        raise UserError(f"{file.name}: pytest finds no test in it that uses the `benchmark` fixture.")
    return list(plugin.tests)


def tests_of(collected: list[str]) -> list[str]:
    return collected


def make(file: Path, test: str) -> str:
    return f"{file}::{test}"


def _verdict(arguments: list[str]) -> Exception | None:
    calls = []

    def receive(prepare: Prepare, teardown: Any, is_prepared: bool) -> Any:
        calls.append(prepare)
        return _once(prepare, teardown)[0]

    reports = _run_pytest(arguments, receive).reports
    if not reports:
        return (
            None
            if len(calls) == 1
            else CaseFailed(f"it calls `benchmark` {len(calls)} times, and must call it once")
        )
    said = _said(reports[0])
    is_assertion = reports[0].when == "call" and ("AssertionError" in said or ": assert " in said)
    return (CaseSkipped if reports[0].skipped else CaseWrong if is_assertion else CaseFailed)(said)


def _check(arguments: list[str]) -> None:
    """Runs the test to its end, in a process of its own, so that it leaves nothing in the one that times."""
    [verdict] = apart(lambda restart: _verdict(arguments)) or [CaseFailed("the test crashed")]
    if verdict:
        raise verdict


def test(target: str, context: Context) -> Subject:
    arguments, blame = (
        [target, f"--basetemp={context.scratch}/pytest"],
        partial(blamed_on, target.partition("::")[0]),
    )
    if context.screening:
        _check(arguments)

    def receive(prepare: Prepare, teardown: Any, is_prepared: bool) -> None:
        def call() -> None:
            with blame():
                _once(prepare, teardown)

        def loop(calls: int) -> float:
            with blame():
                if is_prepared:
                    return (
                        sum(_once(prepare, teardown)[1] for _ in range(min(calls, 20)))
                        / min(calls, 20)
                        * calls
                    )
                return Timer(prepare(), gc.enable).timeit(calls)

        assert context.serve
        context.serve(Subject(call, lambda result: 0.0, 0, loop))

    reports = _run_pytest(arguments, receive).reports
    raise CaseFailed(_said(reports[0]) if reports else "it did not reach `benchmark` a second time")
