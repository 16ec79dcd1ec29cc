"""Users' own tables and arrays. Only `files` loads without PyArrow. docs/data-reference.md has the rules."""
