"""Images whose labels, splits or groups are in CSV files."""

EXTENSIONS = (".csv", ".tsv", ".txt")
