convlab:
  run: paper
  # The paper has no use for the five puzzles.
  flags: null
  algorithms: null
  threads: null
  overhead: null
  gather: null
  studies:
    loops:
      file: loops.py
      sources: [loops.c]
      axes: {loop: [dot, smooth, clamp, scan]}
      compilers: {cc: cc}
      sets: {O2: -O2, O3: -O3, fast-math: -O3 -ffast-math}
  figures:
    width: 3.4 # the article's \columnwidth, so that no figure is scaled
    style: paper.mplstyle
    labels: {cc | O2: -O2, cc | O3: -O3, cc | fast-math: -O3 -ffast-math}
