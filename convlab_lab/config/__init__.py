"""The typed config, and reading it from the YAML files that people write."""
