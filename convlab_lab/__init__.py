"""The pipeline: it builds, measures and reports. All of it is internal, and planning imports no torch."""
