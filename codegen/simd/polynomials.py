"""Turns the tables of coefficients in `c/fitted.h` into templates that evaluate them."""

import re

# A longer polynomial is evaluated as two chains of FMAs, which the CPU overlaps.
LONGEST_CHAIN = 8

_TABLE = re.compile(r"^const T (\w+)\[.*?= {(.*?)};", re.M | re.S)


def templates(tables: str) -> dict[str, str]:
    """A template for each table, of its name. One with rows takes the piece to look up, too."""
    found = {}
    for name, table in _TABLE.findall(tables):
        if rows := re.findall("{.*?}", table, re.S):
            lookups = [f"lookup((W){row}, piece)" for row in rows]
            parameters, steps = "U piece, V x", [*_horner("p", "x", lookups), "return p;"]
        else:
            parameters, steps = "V x", _evaluation(table.replace(",", " ").split())
        found[name] = "\n    ".join([f"INLINE V {name}({parameters}) {{", *steps]) + "\n}"
    return found


def _evaluation(coefficients: list[str]) -> list[str]:
    if len(coefficients) <= LONGEST_CHAIN:
        return [*_horner("p", "x", coefficients), "return p;"]
    return [
        "V square = x * x;",
        *_horner("odd", "square", coefficients[1::2]),
        *_horner("even", "square", coefficients[2::2]),
        f"return fma(fma(even, x, odd), x, {coefficients[0]});",
    ]


def _horner(name: str, x: str, coefficients: list[str]) -> list[str]:
    highest, *rest = coefficients[::-1]
    first = highest if highest.startswith("lookup") else f"splat({highest})"
    return [f"V {name} = {first};", *(f"{name} = fma({name}, {x}, {c});" for c in rest)]
