convlab:
  run: reference
  figures:
    width: 3.4 # the article's \columnwidth, so that no figure is scaled
    style: paper.mplstyle
    labels: {reordered loops: plain loops}
    each:
      algorithms-crossover:
        series: [F.conv2d, reordered loops, "FFT, Python", convlab]
