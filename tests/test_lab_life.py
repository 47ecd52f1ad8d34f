"""A lab through what its users do, in a seeded random order. LAB_STEPS and LAB_SEED make a longer life.

The timed code itself writes down the inputs that it saw, so the checks do not rest on convlab's own account.
"""

import json
import os
import random
import shutil
import signal
import subprocess
import time
from collections import Counter
from contextlib import chdir, suppress
from datetime import datetime
from pathlib import Path

import pandas as pd
from support import PUZZLES, QUICK, snakemake, snakemake_command, write_config

from convlab_lab import store
from convlab_lab.currency import why_outdated
from convlab_lab.experiments import load_config, open_run, registry
from convlab_lab.machine.host import describe
from convlab_lab.pipeline.plan import compilers_of
from convlab_lab.pipeline.survey import Survey

WITNESS = """
import json, os, time

def witness(**seen):
    with open(os.environ["WITNESS"], "a") as log:
        log.write(json.dumps([time.time(), seen | {"variable": int(os.environ["MALLOC_ARENA_MAX"])}]) + "\\n")
"""
NATIVE = """
def inputs():
    return 1

def make_call(library, x):
    witness(source=library.source(), header=library.header(), library=library.linked(), flag=library.flag())
    return library.source
"""
SCRIPTED = """
def inputs(axis):
    from parts import late
    witness(script=SCRIPT, module=late.VALUE, data=int(open("data/n.txt").read()), axis=axis)
    return 1

variants = {"same": lambda x: x}
"""
SOURCE = """#include "v.h"
int in_library(void);
int source(void) { return NUMBER; }
int header(void) { return HEADER; }
int linked(void) { return in_library(); }
int flag(void) { return FLAG; }
"""
INPUTS = {
    "native": ("source", "header", "library", "flag", "variable"),
    "scripted": ("script", "module", "data", "axis", "variable"),
}
TARGETS = ["all", "native", "scripted", "figures", "report", "results/life/numbers.tex"]
TARGETS += ["results/life/figures/scripted-speedup.pdf", "results/life/tables/native-winners.tex"]


class Lab:
    def __init__(self, root, monkeypatch, seed):
        self.root, self.folder, self.monkeypatch = root, root / "lab", monkeypatch
        self.random, self.history, self.ever_stored = random.Random(seed), [], set()
        monkeypatch.setenv("WITNESS", str(root / "witness"))
        monkeypatch.setenv("CONVLAB_CACHE", str(root / "cache"))
        self.values = dict.fromkeys((name for names in INPUTS.values() for name in names), 1)
        for name in self.values:
            self.set(name, 1)
        self.write("native.py", WITNESS + NATIVE)

    @property
    def run(self):
        return self.folder / "results/life"

    def write(self, name, text):
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def set(self, name, value):
        self.values[name] = value
        files = {
            "source": ("src/k.c", SOURCE.replace("NUMBER", str(value))),
            "header": ("src/v.h", f"#define HEADER {value}\n"),
            "script": ("scripted.py", f"{WITNESS}SCRIPT = {value}\n{SCRIPTED}"),
            "module": ("parts/late.py", f"VALUE = {value}\n"),
            "data": ("data/n.txt", str(value)),
        }
        if name in files:
            self.write(*files[name])
        elif name == "library":
            command, code = (
                "gcc -fPIC -c -x c - -o i.o && ar rcD libimpl.a i.o",
                f"in_library() {{ return {value}; }}",
            )
            subprocess.run(command, shell=True, input=f"int {code}", text=True, cwd=self.folder, check=True)
        elif name == "variable":
            self.monkeypatch.setenv("MALLOC_ARENA_MAX", str(value))
        else:
            sets = {"a": f"-O1 -DFLAG={self.values['flag']} -L. -limpl"}
            studies = {
                "native": {
                    "file": "native.py",
                    "sources": "src/k.c",
                    "compilers": {"gcc": "gcc"},
                    "sets": sets,
                },
                "scripted": {"file": "scripted.py", "axes": {"axis": [self.values["axis"]]}},
            }
            write_config(self.folder, QUICK, dict.fromkeys(PUZZLES), {"run": "life", "studies": studies})

    def edit(self):
        name = self.random.choice(list(self.values))
        self.history.append((name, self.values[name]))
        self.set(name, self.random.choice([value for value in (1, 2, 3) if value != self.values[name]]))
        return name

    def undo(self):
        if self.history:
            self.set(*self.history.pop())

    def move(self):
        new = self.root / f"lab {self.random.getrandbits(32)}"
        how = self.random.choice(["mv", "cp -a", "cp -r"])
        subprocess.run([*how.split(), self.folder, new], check=True)
        self.folder = new
        return how

    def delete(self):
        state = [self.run / name for name in ("builds", "measured", "sections")]
        folder = self.random.choice([self.folder / ".snakemake", self.root / "cache"] * 2 + state)
        shutil.rmtree(folder, ignore_errors=True)
        return folder.name

    def kill(self):
        command = snakemake_command("--cores", "1", "--configfile", "mine.yaml")
        with subprocess.Popen(
            command, cwd=self.folder, start_new_session=True, stdout=-3, stderr=-3
        ) as process:
            with suppress(subprocess.TimeoutExpired):
                process.wait(self.random.uniform(1.5, 8))
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        time.sleep(0.2)
        shutil.rmtree(self.folder / ".snakemake/locks", ignore_errors=True)  # as --unlock does

    def ask(self, target=None):
        target = target or self.random.choice(TARGETS)
        snakemake(self.folder, target, "--cores", "1", "--configfile", "mine.yaml")
        rows = pd.read_csv(self.run / "summary.csv")
        assert set(rows.status) == {"ok"}
        marked = set(rows[rows.warning.astype(str).str.contains("outdated")].experiment)
        assert marked == self.truly_outdated()
        wanted = set(INPUTS) if target == "all" else {target} & set(INPUTS)
        assert wanted <= set(rows.experiment) - marked
        if "/" not in target:
            assert ("samples are outdated" in (self.run / "report.html").read_text()) == bool(marked)
        return target

    def seen_by(self, job):
        start, end = (datetime.fromisoformat(job[key]).timestamp() for key in ("started", "finished"))
        lines = map(json.loads, (self.root / "witness").read_text().splitlines())
        [seen] = {
            tuple(seen[name] for name in INPUTS[job["experiment"]])
            for at, seen in lines
            if start <= at <= end
        }
        return seen

    def truly_outdated(self):
        today = {study: tuple(map(self.values.get, names)) for study, names in INPUTS.items()}
        jobs = store.stored_jobs(self.run).values()
        return {job["experiment"] for job in jobs if self.seen_by(job) != today[job["experiment"]]}

    def check(self):
        jobs = store.stored_jobs(self.run)
        with chdir(self.folder):
            config = load_config(["mine.yaml"])
            experiments = registry(config)
            survey = Survey(
                config, experiments, describe(compilers_of(config, experiments.values())), 1, False
            )
            found = {
                j["experiment"]
                for n, j in jobs.items()
                if why_outdated(j, survey.expected_of_stored(n), Path.cwd())
            }
        assert found == self.truly_outdated()
        runs = [folder for folder in (self.run, *self.run.glob("replaced/*")) if store.stored_jobs(folder)]
        kept = {job["finished"]: job for folder in runs for job in open_run(folder).jobs.values()}
        assert self.ever_stored <= kept.keys(), "a sample was lost"
        self.ever_stored |= kept.keys()
        timings = Counter((job["experiment"], self.seen_by(job)) for job in kept.values())
        assert max(timings.values()) == 1, "the same inputs were timed twice"


def test_no_sample_is_stale_timed_twice_or_lost(tmp_path, monkeypatch):
    lab = Lab(tmp_path, monkeypatch, int(os.environ.get("LAB_SEED", 0)))
    lab.ask("all")
    deck = [lab.edit] * 5 + [lab.undo] * 2 + [lab.move, lab.delete, lab.delete, lab.kill] + [lab.ask] * 4
    for step in range(int(os.environ.get("LAB_STEPS", len(deck)))):
        if step % len(deck) == 0:
            lab.random.shuffle(deck)
        action = deck[step % len(deck)]
        print(step, action.__name__, action() or "", flush=True)
        lab.check()
    lab.ask("all")
    lab.check()
    print(f"{len(lab.ever_stored)} jobs were timed.")
