# The compiled code goes into convlab's cache. The output says how the build went.
rule compile:
    input:
        session.build_request,
    output:
        RUN / "builds/{build}.json",
    log:
        RUN / "logs/compile/{build}.log",
    benchmark:
        RUN / "logs/compile/{build}.tsv"
    wildcard_constraints:
        build="[A-Za-z0-9-]+",
    priority: session.build_priority
    conda:
        "../envs/convlab.yaml"
    resources:
        mem_mb=3000,
        runtime=int(session.config.budget.compile_seconds / 60) + 5,
    params:
        task=session.compilation,
    script:
        "../scripts/compile.py"
