# Every stage on small shapes, in about two minutes. It shows that the pipeline works, not how fast anything is.
run: smoke
timing: {rounds: 2, threaded_rounds: 2, samples: 3, sample_seconds: 0.001}
budget: {round_seconds: 0.01}
flags:
  workload: {input: [1, 4, 66, 66], weight: [4, 4, 3, 3]}
  sets: {no-O: null, O1: null, O3: null, avx2: null, fast-math: null, python: null, python-no-wrapv: null}
  include:
    - {compiler: gcc, set: [post-direct, post-extension], source: rows-int-pragmas}
  routes: {setuptools: null, setuptools-no-wrapv: null, jit: {binding: true}}
algorithms:
  sweep: {side: 96, kernel_sizes: [3, 31]}
  map: {side: 24, channels: 8, kernel_sizes: 3}
  unfold: {input: [1, 1, 48, 48], weight: [1, 1, 24, 24]}
  workloads: {resnet-56: null}
threads:
  sweep: {side: 32, channels: 4, kernel_sizes: 7}
overhead: {sides: [1, 256], operations: x + 1, items: 8}
gather: {rows: 50_000, ids: 10_000, widths: 100}
calibrate: {comparisons: 3}
peers:
  gather: {rows: 50_000, ids: 10_000, widths: 16}
  models: []
  shapes:
    image: null
    depthwise: null
    dense: null
    pointwise: null
    strided: null
    sequence: null
    transposed: null
    volume: null
    training: null
    other: null
    signal: null
    small:
      grey-128-k5: {input: [1, 1, 128, 128], weight: [1, 1, 5, 5]}
