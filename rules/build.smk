rule compile:
    output:
        RUN / "builds/{build}/build.json",
    wildcard_constraints:
        build="[A-Za-z0-9-]+",
    resources:
        mem_mb=3000,
        runtime=int(session.config.budget.compile_seconds / 60) + 5,
    params:
        build=lambda wildcards: session.plan.build(wildcards.build),
        setting=lambda wildcards: session.plan.setting,
    script:
        "../scripts/compile.py"
