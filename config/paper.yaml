# The full matrix, and more shapes and samples.
run: paper
timing: {samples: 8, precision: 0.05}
budget: {round_seconds: 0.08, case_seconds: 2, verdict_seconds: 30, refining: null}
flags:
  routes: {setuptools-no-wrapv: {binding: true}, jit: {binding: true}}
  sources: [rows-int-plain, rows-u32-plain, rows-i64-plain, pixels-int-plain, avx-int-plain]
  include:
    - set: [post-direct, post-direct-O1, post-extension, post-extension-O1, post-extension-no-O]
      source: [rows-int-pragmas, rows-int-noO3]
    - {compiler: gcc, set: post-more-flags, source: rows-int-pragmas}
    - set: [post-direct, post-extension]
      source: [rows-u32-pragmas, rows-i64-pragmas, pixels-int-pragmas, avx-int-pragmas]
algorithms:
  sweep: {kernel_sizes: [3, 7, 15, 31, 64, 256]}
  map: {kernel_sizes: [3, 7, 15]}
  workloads:
    rgb-256-k11: {input: [1, 3, 256, 256], weight: [3, 3, 11, 11], padding: 5}
overhead:
  sides: [1, 8, 32, 128, 256, 1024]
  compile: true
