"""What a label says, whether it came as text or as a number."""

import re

# As pandas, R and spreadsheets write an empty cell, and as Hugging Face marks unlabelled rows.
# Letter case counts: `none` may be a kind of defect, and `Na` is sodium.
_MISSING = {
    *("", "NA", "N/A", "n/a", "#N/A", "<NA>", "nan", "NaN", "NAN", "None", "null", "NULL", "-1")
}
UNLABELLED = ("unlabelled", "unlabeled")  # as Roboflow calls a folder or a column
_DECIMAL = re.compile(r"[+-]?\d+(\.\d+|(\.\d+)?e[+-]\d+)", re.IGNORECASE)


def canonical(label: object) -> str:
    """The class's name: 1, 1.0 and "1.0" are all "1"."""
    text = str(label).strip().replace("\N{MINUS SIGN}", "-")
    if _DECIMAL.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text


def is_missing(label: object) -> bool:
    return (name := canonical(label)) in _MISSING or name.casefold() in UNLABELLED
