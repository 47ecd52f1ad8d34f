import signal

# Ctrl-C while the workflow loads has nothing to clean up, and Snakemake would print a traceback for it.
on_interrupt = signal.signal(signal.SIGINT, signal.SIG_DFL)

from snakemake.utils import min_version

min_version("9.27")

from convlab_lab.pipeline.progress import Progress
from convlab_lab.pipeline.session import Session

# Reads and validates config/config.yaml, any --configfile and any --config, before any job starts.
session = Session(workflow, checkpoints, config)
progress = Progress(session, workflow)
RUN = session.run


include: "rules/machine.smk"
include: "rules/build.smk"
include: "rules/measure.smk"
include: "rules/report.smk"


rule all:
    default_target: True
    input:
        rules.report.output,
        session.all_figures,
    localrule: True


# These differ in what they have measured first, which the session works out from their names.
for target in ["figures", *session.targets]:

    rule:
        name:
            target
        input:
            rules.report.output,
            session.all_figures,
        localrule: True


onstart:
    progress.start()


onsuccess:
    progress.stop()
    session.print_outcome()


onerror:
    progress.stop()


signal.signal(signal.SIGINT, on_interrupt)
