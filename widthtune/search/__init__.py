"""A search: its settings, its candidates, its study, where trials run, and its result."""
