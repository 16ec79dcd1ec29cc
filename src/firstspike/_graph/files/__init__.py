"""This package reads and writes network files, which docs/file-format.md defines."""
