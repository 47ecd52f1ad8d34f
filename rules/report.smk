rule summarise:
    input:
        session.summary_request,
        session.measured_jobs,
    output:
        summary=report(RUN / "summary.csv", category="Tables"),
        verdicts=report(RUN / "verdicts.csv", category="Tables"),
        numbers=multiext(str(RUN / "numbers"), ".tex", ".json"),
        figure_settings=RUN / "figures.json",
        state=RUN / "sections/state",
    log:
        RUN / "logs/summarise.log",
    benchmark:
        RUN / "logs/summarise.tsv"
    localrule: True
    params:
        task=session.summary,
    script:
        "../scripts/summarise.py"


for experiment in session.targets:

    rule:
        name:
            f"plot_{experiment}"
        input:
            session.first_samples_of(experiment),
            rules.summarise.output.state,
        output:
            [report(path, category="Figures") for path in session.figures(experiment, ["svg"])],
            session.figures(experiment, ["pdf", "png", "csv"]),
            section=session.section(experiment),
        log:
            RUN / f"logs/plot_{experiment}.log",
        benchmark:
            RUN / f"logs/plot_{experiment}.tsv"
        localrule: True
        script:
            "../scripts/plot.py"


rule report:
    input:
        rules.summarise.output,
        session.all_figures,
        sections=session.sections,
    output:
        RUN / "report.md",
        RUN / "summary.txt",
        RUN / "tables/machine.tex",
        RUN / "jobs.csv",
        page=report(RUN / "report.html", category="Report"),
    log:
        RUN / "logs/report.log",
    localrule: True
    script:
        "../scripts/report.py"


# It fails, once the report is written, if no case of an experiment that was asked for could be timed.
rule require_samples:
    input:
        session.samples_request,
        page=rules.report.output.page,
    output:
        touch(RUN / "sections/has-samples"),
    log:
        RUN / "logs/require_samples.log",
    localrule: True
    params:
        task=session.summary,
    script:
        "../scripts/require_samples.py"


# Further pages of a figure, the figures of your own shapes and most tables have names that depend on the run.
rule figure_or_table:
    input:
        rules.summarise.output.state,
        sections=session.sections_of_product,
    output:
        RUN / "{folder,figures|tables}/{name,[^/]+}.{suffix,pdf|svg|png|csv|tex}",
    log:
        RUN / "logs/{folder}/{name}.{suffix}.log",
    localrule: True
    script:
        "../scripts/figure_or_table.py"


# The config is not that run's, so its samples are only read.
rule redraw_another_run:
    input:
        session.redrawing_request,
    output:
        "results/{other}/{product}",
    log:
        "results/{other}/logs/{product}.log",
    wildcard_constraints:
        other=session.other_runs,
        product=r"(figures|tables)/[^/]+|numbers\.(tex|json)",
    localrule: True
    params:
        task=session.figure_settings,
    script:
        "../scripts/redraw_another_run.py"
