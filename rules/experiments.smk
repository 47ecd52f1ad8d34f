rule time:
    input:
        lambda wildcards: session.plan.jobs[wildcards.job].builds.values(),
    output:
        RUN / "stamps/{job}.{fingerprint}",
    wildcard_constraints:
        job="[A-Za-z0-9-]+",
        fingerprint="[0-9a-f]+",
    threads: session.whole_machine
    resources:
        mem_mb=int(session.config.budget.memory_gb * 4000) + 2000,
        runtime=120,
        slurm_extra="--exclusive",
    params:
        job=lambda wildcards: session.plan.jobs[wildcards.job],
        setting=lambda wildcards: session.plan.setting,
        run=lambda wildcards: RUN,
    script:
        "../scripts/time_job.py"


for experiment in PUZZLES + ON_REQUEST:

    rule:
        name:
            experiment
        input:
            RUN / f"stamps/{experiment}.reported",
        localrule: True
