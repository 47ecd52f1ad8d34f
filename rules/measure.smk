# It stands for each rule below in --forcerun, --set-resources and --set-threads.
rule time:
    localrule: True


# A rule for each experiment, and one for the search that explains a gap between two builds.
for name, folder in session.measuring_rules.items():

    rule:
        name:
            name
        input:
            session.job_inputs,
        output:
            session.measured(folder),
        log:
            RUN / "logs" / folder / "{job}.{fingerprint}.log",
        wildcard_constraints:
            job="[A-Za-z0-9_-]+",
            fingerprint="[0-9a-f]+",
        conda:
            "../envs/convlab.yaml"
        threads: session.whole_machine
        resources:
            mem_mb=int(session.config.budget.memory_gb * 4000) + 2000,
            runtime=120,
            slurm_extra="--exclusive",
        params:
            task=session.measurement,
            in_conda=session.in_conda,
        script:
            "../scripts/measure.py"
