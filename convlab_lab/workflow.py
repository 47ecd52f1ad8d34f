"""The one public name of this package, with which another workflow can use convlab's as a module."""

from convlab_base.paths import WORKFLOW

SNAKEFILE = WORKFLOW / "Snakefile"
