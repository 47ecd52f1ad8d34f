rule summarise:
    input:
        session.samples,
    output:
        summary=report(RUN / "summary.csv", category="Tables"),
        verdicts=report(RUN / "verdicts.csv", category="Tables"),
        numbers=multiext(str(RUN / "numbers"), ".tex", ".json"),
        figure_settings=RUN / "figures.json",
    log:
        RUN / "logs/summarise.log",
    localrule: True
    params:
        changes=session.update,
        record=session.record_state,
        code=session.report_code,
        figures=session.figure_settings,
    script:
        "../scripts/summarise.py"


for experiment in session.targets:

    rule:
        name:
            f"plot_{experiment}"
        input:
            rules.summarise.output.summary,
        output:
            [report(path, category="Figures") for path in session.figures(experiment, ["svg"])],
            session.figures(experiment, ["pdf", "png", "csv"]),
            section=session.section(experiment),
        log:
            RUN / f"logs/plot_{experiment}.log",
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


# Further pages of a figure, the figures of your own shapes and most tables have names that depend on the run.
rule figure_or_table:
    input:
        rules.summarise.output.summary,
        sections=session.sections_of_product,
    output:
        RUN / "{folder,figures|tables}/{name,[^/]+}.{suffix,pdf|svg|png|csv|tex}",
    log:
        RUN / "logs/{folder}/{name}.{suffix}.log",
    localrule: True
    script:
        "../scripts/figure_or_table.py"
