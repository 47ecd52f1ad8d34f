# Only on a cluster or under `--sdm conda`, where what plans is not what times.
checkpoint describe_machine:
    output:
        session.machine_file,
    log:
        RUN / "logs/describe_machine.log",
    conda:
        "../envs/convlab.yaml"
    resources:
        mem_mb=1000,
        runtime=5,
        slurm_extra="--exclusive",
    params:
        task=session.description,
        surroundings=session.surroundings,
        in_conda=session.in_conda,
    script:
        "../scripts/describe_machine.py"
