run: suite
studies:
  solvers:
    programs:
      lu: {sources: lu.c, args: "{size}"}
      count: {sources: count.c, stdin: words.txt, outputs: counts.bin}
      runs: {folder: runs, build: make, run: ./runs, stdin: words.txt, own_time: null}
    axes: {size: [100, 300]}
    flags: -lm
    own_time: 'kernel: (\S+) s'
    compilers: {gcc: gcc, clang: clang}
    sets: {O2: -O2, native: -O3 -march=native}
