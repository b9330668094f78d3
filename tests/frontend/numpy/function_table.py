"""Writes docs/reference/numpy-functions.md: python -m tests.frontend.numpy.function_table"""

from pathlib import Path

from tensoregg.frontend.numpy.functions import TOPICS
from tensoregg.frontend.numpy.functions.table import TABLE, name_of
from tensoregg.frontend.numpy.functions.ufuncs import UFUNCS

PAGE = Path(__file__).parents[3] / "docs/reference/numpy-functions.md"
MARK = f"<!-- The rest is written by: python -m {__spec__.name} -->\n"


def updated(page):
    rows = [("Topic", "Functions of `np`", "Methods"), ("---",) * 3]
    rows.append(("Ufuncs", _listed(ufunc.__name__ for ufunc in UFUNCS), ""))
    for topic, module in TOPICS.items():
        entries = (e for e in TABLE.values() if e.implementation.__module__ == module.__name__)
        names = [name_of(entry.function) for entry in entries]
        functions = (
            n.removeprefix("np.") for n in names if n.startswith(("np.", "ufunc.", "scipy."))
        )
        methods = (n.removeprefix("ndarray.") for n in names if n.startswith("ndarray."))
        rows.append((topic, _listed(functions), _listed(methods)))
    table = "".join(f"| {' | '.join(row)} |\n" for row in rows)
    return f"{page.partition(MARK)[0]}{MARK}\n{table}"


def _listed(names):
    return ", ".join(f"`{name}`" for name in sorted(set(names)))


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
