rule publish:
    input:
        lambda wildcards: session.plan.stamps(*PUZZLES),
    output:
        report(RUN / "report.html", category="Report"),
        report(RUN / "verdicts.csv", category="Tables"),
        report(RUN / "summary.csv", category="Tables"),
        report(directory(RUN / "figures"), patterns=["{name}.svg"], category="Figures"),
        RUN / "report.md",
    localrule: True
    params:
        run=lambda wildcards: RUN,
        planned=lambda wildcards: list(session.plan.jobs),
        code=session.report_code,
    script:
        "../scripts/publish.py"


rule publish_experiment:
    input:
        lambda wildcards: session.plan.stamps(wildcards.experiment),
    output:
        touch(RUN / "stamps/{experiment}.reported"),
    wildcard_constraints:
        experiment="|".join(PUZZLES + ON_REQUEST),
    localrule: True
    params:
        run=lambda wildcards: RUN,
        planned=lambda wildcards: list(session.plan.jobs),
        code=session.report_code,
    script:
        "../scripts/publish.py"


# With no output it always runs, and with no input it cannot set off a build or a timing.
rule report:
    input:
        session.stamps_unless_stored,
    localrule: True
    params:
        run=lambda wildcards: RUN,
        planned=None,
    script:
        "../scripts/publish.py"


use rule report as figures
