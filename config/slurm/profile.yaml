# snakemake --profile config/slurm. Memory and run time are declared by the rules.
executor: slurm
jobs: 100
latency-wait: 30 # for a shared file system to show a node's files
# Builds and timings must land on one type of CPU. Say which, for example:
# default-resources:
#   slurm_partition: icelake
#   slurm_account: my-project
