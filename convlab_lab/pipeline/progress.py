"""One line for the whole run, with the time left, in place of Snakemake's lines for each job."""

import logging
import sys
import threading
import time
from typing import Any

from tqdm import tqdm

from convlab_lab.measure.model import Case
from convlab_lab.pipeline.reporting import recorded_usage
from convlab_lab.pipeline.session import Session

SECONDS_BETWEEN_LINES = 30  # where the output is no terminal
# Guesses, in seconds, for a job that has not run before. The pace of the finished jobs corrects them.
SMALL_BUILD, TORCH_BUILD, JOB_START, DRAWING, LEAST_A_CASE, MOST_A_CASE = 0.7, 20.0, 4.0, 4.0, 0.35, 8.0
CALLS_A_CASE, FLOP_RATE, BYTE_RATE = 15, 3e10, 3e9


def _guess(case: Case) -> float:
    call = (case.flops or 0) / FLOP_RATE + (case.bytes or 0) / BYTE_RATE
    return 0 if case.refusal else min(MOST_A_CASE, LEAST_A_CASE + CALLS_A_CASE * call)


class Progress(logging.Filter):
    """A filter on Snakemake's console, where it learns of each job's start and end."""

    def __init__(self, session: Session, workflow: Any) -> None:
        super().__init__()
        self._session, self._workflow = session, workflow
        self._jobs: dict[
            int, tuple[str, float, float]
        ] = {}  # what it does, its seconds, its share of the cores
        self._started: dict[int, float] = {}
        self._finished: set[int] = set()
        self._ended, self._lock = threading.Event(), threading.Lock()
        self._consoles = [h for h in logging.getLogger("snakemake.logging").handlers if hasattr(h, "is_tty")]

    def start(self) -> None:
        self._bar = tqdm(total=1, bar_format="{desc}", leave=False, disable=not sys.stderr.isatty())
        self._start, self._before = time.monotonic(), recorded_usage(self._session.run)
        self._list_jobs()
        for console in self._consoles:
            console.addFilter(self)
        threading.Thread(target=self._keep_showing, daemon=True).start()

    def stop(self) -> None:
        self._ended.set()
        self._bar.close()
        for console in self._consoles:
            console.removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        event = str(getattr(record, "event", ""))
        if event == "job_info":
            if record.__dict__["jobid"] not in self._jobs:
                self._list_jobs()  # on a cluster, they are known once a node has described itself
            self._started[record.__dict__["jobid"]] = time.monotonic()
        elif event == "job_finished":
            self._finished.add(record.__dict__["job_id"])
        is_shown = (
            record.levelno > logging.INFO or event == "run_info" or self._workflow.output_settings.verbose
        )
        if is_shown:
            self._bar.clear()
        return bool(is_shown)

    def _list_jobs(self) -> None:
        dag = self._workflow.dag
        found = {dag.jobid(job): self._estimate(job) for job in dag.needrun_jobs() if not job.is_norun}
        with self._lock:
            self._jobs = self._jobs | found

    def _estimate(self, job: Any) -> tuple[str, float, float]:
        name, seconds, share = "", DRAWING, 1 / (self._workflow.resource_settings.cores or 1)
        if folder := job.wildcards.get("build"):
            planned = self._session.plan.build(folder)
            name, seconds = planned.build.name, TORCH_BUILD if planned.needs_torch else SMALL_BUILD
        elif name := job.wildcards.get("job", ""):
            cases = (case for group in self._session.plan.job(name).groups for case in group.cases)
            seconds, share = JOB_START + sum(map(_guess, cases)), 1
        if before := self._before.get((job.rule.name, name)):
            seconds = before.wall_s
        return f"{job.rule.name} {name}".strip(), seconds, share

    def line(self) -> str:
        with self._lock:
            jobs, started, finished = self._jobs, dict(self._started), set(self._finished)
        now, running = time.monotonic(), [id for id in started if id in jobs and id not in finished]
        total = sum(seconds * share for _, seconds, share in jobs.values()) or 1
        done = sum(jobs[id][1] * jobs[id][2] for id in finished if id in jobs)
        done += sum(min(now - started[id], 0.9 * jobs[id][1]) * jobs[id][2] for id in running)
        # Early on, the guesses count for more than the pace so far.
        pace = (now - self._start + total / 5) / (done + total / 5)
        elapsed, left = (tqdm.format_interval(s) for s in (now - self._start, (total - done) * pace))
        counts = f"{len(finished & set(jobs))} of {len(jobs)} jobs"
        doing = f": {jobs[running[-1]][0]}" if running else ""
        return f"{done / total:.0%}, {counts} in {elapsed}, about {left} left{doing}"

    def _keep_showing(self) -> None:
        if self._workflow.output_settings.quiet:
            return
        wait = 1
        while not self._ended.wait(wait):
            if self._bar.disable:
                print(self.line(), file=sys.stderr, flush=True)
                wait = SECONDS_BETWEEN_LINES
            else:
                self._bar.set_description_str(self.line())
