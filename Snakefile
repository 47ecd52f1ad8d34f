from snakemake.utils import min_version

min_version("9.13")

from convlab.experiments import ON_REQUEST, PUZZLES
from convlab.pipeline.session import Session

# Reads and validates config/config.yaml, any --configfile and any --config, before any job starts.
session = Session(workflow, checkpoints)
RUN = session.run


rule all:
    default_target: True
    input:
        RUN / "report.html",
    localrule: True


include: "rules/machine.smk"
include: "rules/build.smk"
include: "rules/experiments.smk"
include: "rules/report.smk"


onsuccess:
    session.print_outcome()
