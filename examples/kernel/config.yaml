# Two kernels and two shapes of your own. From the checkout's root, on top of the quick config:
#   snakemake --cores all --configfile config/smoke.yaml examples/kernel/config.yaml
run: my-kernels
kernels:
  rows:
    sources: examples/kernel/conv.cpp
    include: examples/kernel/include
    flags: -O3 -march=native -fopenmp
  one-plane:
    sources: examples/kernel/one_plane.c
    driver: examples/kernel/driver.py
algorithms:
  workloads:
    strided: {input: [2, 8, 40, 40], weight: [8, 8, 5, 5], stride: 2, padding: 2, bias: true}
    half: {input: [1, 8, 32, 32], weight: [8, 8, 3, 3], padding: same, dtype: bfloat16, layout: channels_last}
