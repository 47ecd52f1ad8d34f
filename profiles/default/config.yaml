# Snakemake reads this by itself.
rerun-incomplete: true # after a kill, the same command carries on
scheduler: greedy # jobs take one core or all, so there is nothing for a solver to find
quiet: [rules, host] # each job that times says so itself, and why
