"""Tables to figures, a page, Markdown and LaTeX. Reads results; never measures, and never imports torch."""
