import signal

# Ctrl-C while the workflow loads has nothing to clean up, and Snakemake would print a traceback for it.
on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)

from snakemake.utils import min_version

min_version("9.27")

from convlab_lab.pipeline.invocation import Invocation
from convlab_lab.pipeline.session import Session

# Reads and validates config/config.yaml, any --configfile and any --config, before any job starts.
session = Session(Invocation.of(workflow, config, workflow.snakefile), checkpoints)
RUN = session.run


include: "rules/machine.smk"
include: "rules/build.smk"
include: "rules/measure.smk"
include: "rules/report.smk"


session.refuse_prefix(rules.report.output.page)


rule all:
    default_target: True
    input:
        session.after_measuring(session.default_experiments),
    localrule: True


for experiment in session.targets:

    rule:
        name:
            experiment
        input:
            session.after_measuring([experiment]),
        localrule: True


rule figures:
    input:
        session.after_measuring([]),
    localrule: True


onsuccess:
    session.print_outcome()


signal.signal(signal.SIGINT, on_interrupt)
