rule compile:
    input:
        session.build_files,
    output:
        directory(RUN / "builds/{build}"),
    log:
        RUN / "logs/compile/{build}.log",
    wildcard_constraints:
        build="[A-Za-z0-9-]+",
    priority: 1  # a job that measures takes every core, and would leave some idle between builds
    conda:
        "../envs/convlab.yaml"
    resources:
        mem_mb=3000,
        runtime=int(session.config.budget.compile_seconds / 60) + 5,
    params:
        task=session.compilation,
        in_conda=session.in_conda,
    script:
        "../scripts/compile.py"
