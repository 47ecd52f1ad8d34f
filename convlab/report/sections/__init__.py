"""A module an experiment. Its PARTS are functions from a run to pictures, tables and paragraphs."""

from collections.abc import Iterator

from convlab.report.document import Picture, Table

Parts = Iterator[Picture | Table | str]
