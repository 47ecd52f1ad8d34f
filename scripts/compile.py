from pathlib import Path
from typing import Any

from convlab_lab.pipeline import building
from convlab_lab.pipeline.script import rule_script

snakemake: Any  # put here by Snakemake

with rule_script(snakemake, snakemake.params.task.build.name):
    building.compile_build(snakemake.params.task, Path(snakemake.output[0]))
