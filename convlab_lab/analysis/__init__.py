"""Samples to summaries, and claims to verdicts. A puzzle's module has TITLE, CLAIMS and `answer(run)`."""
