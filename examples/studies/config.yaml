# From the checkout's root: snakemake --cores all scatter softmax --configfile examples/studies/config.yaml
run: studies
studies:
  scatter:
    file: examples/studies/scatter.py
    axes: {rows: [1_000, 10_000, 100_000], width: [16, 128]}
    threads: [1, all]
  softmax:
    file: examples/studies/softmax.py
    axes: {columns: [256, 4096]}
    sources: [examples/studies/softmax.c]
    sets: {O2: -O2, trained: pgo -O3 -march=native, fast-math: -O3 -march=native -ffast-math}
