"""Write docs/classes.md from the readers' tables. A test checks that the page is current."""

from pathlib import Path

from muhat.formats.hs3.objects import TYPES
from muhat.formats.roofit.classes import HISTFACTORY, ROOFIT
from muhat.formats.roofit.combine_classes import COMBINE

PAGE = Path(__file__).resolve().parent.parent / "docs" / "classes.md"
HEAD = """# RooFit classes and HS3 types

muhat reads these, besides `RooDataSet`, `RooDataHist` and `ModelConfig`. A class that is not here
[can be given as a formula](roofit-users.md#a-class-that-muhat-does-not-know).
`python validation/class_table.py` makes this page from the code.

| from | classes or types |
|---|---|
"""


def page():
    tables = {"RooFit": ROOFIT, "HistFactory": HISTFACTORY, "Combine": COMBINE, "HS3": TYPES}
    rows = (f"| {name} | `{'`, `'.join(sorted(table))}` |\n" for name, table in tables.items())
    return HEAD + "".join(rows)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
