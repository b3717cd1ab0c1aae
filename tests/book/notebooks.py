"""A chapter's analysis is in its cells, so tests take it from there."""

import nbformat

from recgap_core.files import DATA


def defined_in(chapter, function):
    cells = nbformat.read(DATA / "notebooks" / f"{chapter}.ipynb", 4).cells
    (setup,) = (cell.source for cell in cells if "\nsettings = " in cell.source)
    (source,) = (cell.source for cell in cells if cell.source.startswith(f"def {function}("))
    exec(setup.partition("\nsettings = ")[0] + source, namespace := {})
    return namespace[function]
