# Only on a cluster or under `--sdm conda`, where what plans is not what times.
checkpoint describe_machine:
    output:
        RUN / "machines/{surroundings}.json",
    log:
        RUN / "logs/describe_machine/{surroundings}.log",
    conda:
        "../envs/convlab.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
        slurm_extra="--exclusive",
    params:
        task=session.description,
    script:
        "../scripts/describe_machine.py"
