"""What several test files share."""

import json
import os
import re
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from convlab_lab import store
from convlab_lab.analysis.experiment import Role, named_with
from convlab_lab.analysis.run import Run
from convlab_lab.experiments import load_config, registry
from convlab_lab.machine.host import describe
from convlab_lab.pipeline.plan import Plan

ROOT = Path(__file__).parents[1]
PUZZLES = named_with(Role.PUZZLE, registry())
FIXTURE = ROOT / "tests/fixtures/format-1"
QUICK = {"timing": {"rounds": 2, "threaded_rounds": 2, "samples": 2, "sample_seconds": 0.0005}}
# A workflow of one small build, which needs no torch.
TINY = QUICK | dict.fromkeys(("algorithms", "threads", "overhead", "gather", "peers", "calibrate")) | {
    "run": "tiny",
    "flags": {
        "workload": {"input": [1, 2, 20, 20], "weight": [2, 2, 3, 3]},
        "compilers": {"clang": None},
        "sets": {name: None for name in load_config(local=False).flags.sets if name != "O2"},
        "include": [],
        "routes": None,
        "bisect": None,
    },
}  # fmt: skip


def merged(base, overlay):
    if not (isinstance(base, dict) and isinstance(overlay, dict)):
        return overlay
    return base | {key: merged(base.get(key), value) for key, value in overlay.items()}


def write_config(folder, *layers, name="mine.yaml"):
    content = {}
    for layer in layers:
        content = merged(content, layer)
    (folder / name).write_text(yaml.safe_dump(content, allow_unicode=True, sort_keys=False), encoding="utf-8")
    return folder / name


def docs_block(language, holding):
    """The first block of code that holds this text, on whichever page of the docs it is."""
    pages = (path.read_text() for path in sorted(ROOT.glob("docs/*.md")))
    blocks = (block for page in pages for block in re.findall(rf"```{language}\n(.*?)```", page, re.S))
    return next(block for block in blocks if holding in block)


def snakemake_command(*arguments, root=ROOT):
    return [sys.executable, "-m", "snakemake", "--snakefile", str(root / "Snakefile"), *map(str, arguments)]


def snakemake(folder, *arguments, root=ROOT, check=True, env=None):
    done = subprocess.run(
        snakemake_command(*arguments, root=root),
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=580,
        env=os.environ | (env or {}),
    )
    assert (done.returncode == 0) == check, done.stdout[-6000:]
    return done.stdout


def plan_for(config, **host_facts):
    facts = asdict(describe(["c++", "g++", "clang++"])) | {"affinity": 2, "quota": None} | host_facts
    return Plan(config, registry(config), type(describe())(**facts), None)


def jobs_in(output):
    """The count of each rule's jobs, from Snakemake's output."""
    table = output.partition("Job stats:")[2].partition("total")[0]
    return {rule: int(count) for rule, count in re.findall(r"^([\w-]+) +(\d+)$", table, re.M)}


def record_of(run):
    return {
        path: path.read_bytes()
        for folder in ("samples", "cases", "jobs")
        for path in (run / folder).iterdir()
    }


def synthetic_run(seconds, noise=0.01, config=None, experiments=PUZZLES):
    """A record of the config's real cases, with seeded samples around `seconds(group, variant, threads)`."""
    config = config or load_config(local=False)
    jobs = [job for job in plan_for(config, features=["avx2", "sse4_1"]).jobs(experiments) if not job.after]
    generator, cases, samples = np.random.default_rng(0), [], []
    for job, group in [(each, group) for each in jobs for group in each.groups]:
        baseline = next((case.label for case in group.cases if case.id == group.baseline), "")
        for slot, case in enumerate(group.cases):
            key = dict(zip(store.KEY, (group.experiment, group.label, case.label, case.threads), strict=True))
            notes = {"backend": "oneDNN", "device": "cpu", "fp_state": "unchanged"}
            facts = {
                "group_id": group.id,
                "variant_id": case.id,
                "looks": 1,
                "baseline": baseline,
                "status": "ok",
                "reason": "",
                "error": 0.0,
                "flops": case.flops or np.nan,
                "bytes": case.bytes or np.nan,
                "first_call_s": 1.0,
                "empty_call_s": 5e-8,
                "peak_bytes": 0.0,
                "job": job.name,
                "parameters": json.dumps({**group.parameters, **case.parameters, **notes}),
            }
            cases.append(key | facts)
            given = seconds(group.label, case.label, case.threads)
            given = given if isinstance(given, dict) else {"seconds": given}
            for round_index, step in np.ndindex(6, 4):
                time = given["seconds"] * np.exp(generator.normal(0, noise))
                time *= given.get("swing", 1) if step == 0 else 1
                sample = {
                    "round": round_index,
                    "order": step * len(group.cases) + slot,
                    "seconds": time,
                    "calls": 1,
                    "layout": 0,
                    "cpu_seconds": time,
                    "page_faults": 0,
                    "inside_seconds": time - given.get("outside", 0),
                }
                samples.append(key | sample)
    old = store.stored_jobs(FIXTURE)["limits"]
    info = {job.name: old | {"builds": {}, "experiment": job.experiment} for job in jobs}
    return store.Record(config.model_dump(mode="json"), info, pd.DataFrame(cases), pd.DataFrame(samples))


def run_of(record):
    return Run(record, registry())
