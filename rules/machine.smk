# Only on a cluster, where the machine that plans is not the one that times.
checkpoint describe_machine:
    output:
        session.machine_file,
    log:
        RUN / "logs/describe_machine.log",
    resources:
        mem_mb=1000,
        runtime=5,
        slurm_extra="--exclusive",
    params:
        compilers=lambda wildcards: session.compilers,
        software=session.software,
    script:
        "../scripts/describe_machine.py"
