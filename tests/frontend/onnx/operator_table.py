"""Writes docs/reference/onnx-operators.md: python -m tests.frontend.onnx.operator_table"""

import textwrap
from pathlib import Path

import onnx

from tensoregg.frontend.onnx.limits import FIRST_OPSET, LAST_OPSET
from tensoregg.frontend.onnx.operators import OPERATORS
from tensoregg.frontend.onnx.schemas import schema_of
from tensoregg.frontend.onnx.support import entry_for, refusal_of
from tensoregg.frontend.onnx.table import KNOWN_KINDS

PAGE = Path(__file__).parents[3] / "docs/reference/onnx-operators.md"
MARK = f"<!-- The rest is written by: python -m {__spec__.name} -->\n"
WIDTH = 100


def updated(page):
    return page.partition(MARK)[0] + MARK + tables()


def tables():
    standard = {s.name for s in onnx.defs.get_all_schemas_with_history() if s.domain == ""}
    names = sorted(name for name in standard if schema_of(name, LAST_OPSET))
    refused = {name: reason for name in names if (reason := refusal_of(name, LAST_OPSET))}
    remarks = {name: cells for name in names if name in OPERATORS and any(cells := _remarks(name))}
    expanded = [name for name in names if name not in OPERATORS and name not in refused]
    plain = [name for name in names if name in OPERATORS and name not in remarks]
    sections = {
        "Refused": _table(["Operator", "Reason"], [[k, v] for k, v in refused.items()]),
        "Supported, with remarks": _table(
            ["Operator", "Inputs that are settings", "Notes"],
            [[name, *cells] for name, cells in remarks.items()],
        ),
        "Supported": textwrap.fill(", ".join(plain) + ".", WIDTH),
        "Supported through the standard's definition": textwrap.fill(
            ", ".join(expanded) + ".", WIDTH
        ),
    }
    for domain in "com.microsoft", "ai.onnx.ml":
        sections[domain] = _domain(domain)
    return "".join(f"\n## {title}\n\n{text}\n" for title, text in sections.items())


def _domain(domain):
    kinds = sorted(name for name in OPERATORS if name.startswith(f"{domain}."))
    notes = {kind.removeprefix(f"{domain}."): OPERATORS[kind][0].note for kind in kinds}
    plain = textwrap.fill(", ".join(name for name in notes if not notes[name]) + ".", WIDTH)
    return f"{plain}\n\n{_table(['Also', 'Notes'], [row for row in notes.items() if row[1]])}"


def _remarks(name):
    settings, notes = {}, {}
    for opset in range(FIRST_OPSET, LAST_OPSET + 1):
        if schema := schema_of(name, opset):
            entry = entry_for(name, opset)
            notes[entry.note] = None
            for formal, parameter in zip(schema.source.inputs, entry.inputs, strict=False):
                if entry.kinds[parameter.name] in KNOWN_KINDS:
                    settings[f"`{formal.name}`"] = None
    return ", ".join(settings), " ".join(filter(None, notes))


def _table(header, rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text()))
