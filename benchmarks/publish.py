"""Writes the figures of `benchmarks.peers` into the manual: a table, the hardware and a chart."""

import math
import platform
import re
import subprocess
from collections.abc import Iterable, Mapping
from html import escape
from importlib.metadata import version
from pathlib import Path

from tensoregg.machine.target import Target
from tensoregg.runtime.toolchain import Toolchain

_SECTION = re.compile(r"(<!-- figures -->\n).*?(<!-- end of figures -->)", re.DOTALL)
_ROW, _LABELS, _PLOT, _MARGIN = 22, 170, 440, 50  # pixels


def publish(page: Path, table: str, ratios: Mapping[str, float], peers: Iterable[str]) -> None:
    """Replace the figures on `page`, and the chart beside it."""
    picture = page.with_suffix(".svg")
    section = f"{_setting(peers)}\n\n![Speed over the fastest peer]({picture.name})\n\n{table}"
    text, found = _SECTION.subn(lambda marks: marks[1] + section + marks[2], page.read_text())
    if not found:
        raise SystemExit(f"{page} has no <!-- figures --> ... <!-- end of figures --> to replace")
    page.write_text(text)
    picture.write_text(chart(ratios))


def chart(ratios: Mapping[str, float]) -> str:
    """Bars from 1 on a logarithmic scale, so that a loss looks as large as the equal gain."""
    low = min(0, math.floor(math.log2(min(ratios.values()))))
    high = max(1, math.ceil(math.log2(max(ratios.values()))))
    bottom = _ROW * (len(ratios) + 1.5)

    def x(ratio: float) -> float:
        return round(_LABELS + _PLOT * (math.log2(ratio) - low) / (high - low), 1)

    def text(left: float, top: float, anchor: str, words: str) -> str:
        return f'<text x="{left}" y="{top}" text-anchor="{anchor}">{escape(words)}</text>'

    shapes = [text(_LABELS, 18, "start", "Speed over the fastest peer (above 1, tensoregg leads)")]
    for tick in (2.0**power for power in range(low, high + 1)):
        shapes.append(f'<path d="M{x(tick)} {_ROW * 1.3:g}V{bottom}" stroke="#ddd"/>')
        shapes.append(text(x(tick), bottom + 16, "middle", f"{tick:g}"))
    for row, (name, ratio) in enumerate(ratios.items()):
        top, (left, right) = _ROW * (row + 1.5), sorted((x(1), x(ratio)))
        box = f'x="{left}" y="{top + 3}" width="{right - left:.1f}" height="{_ROW - 6}"'
        shapes.append(f'<rect {box} fill="{"#2b7bba" if ratio >= 1 else "#c8553d"}"/>')
        shapes.append(text(_LABELS - 8, top + 15, "end", name))
        shapes.append(text(right + 5, top + 15, "start", f"{ratio:.2f}"))
    size = f'width="{_LABELS + _PLOT + _MARGIN}" height="{bottom + 26:g}"'
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([opening, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


def _setting(peers: Iterable[str]) -> str:
    cpuinfo = Path("/proc/cpuinfo")
    fields = (
        dict(re.findall(r"^(.+?)\s*: (.*)$", cpuinfo.read_text(), re.M)) if cpuinfo.exists() else {}
    )
    cpu = fields.get("model name", platform.machine())
    family = f", family {fields['cpu family']}" if "cpu family" in fields else ""
    target, command = Target.host(), [*Toolchain.find().command, "--version"]
    compiler = subprocess.check_output(command, text=True).splitlines()[0]
    caches = f"{target.l2_bytes >> 10} KiB of L2 a core, {target.l3_bytes >> 20} MiB of L3"
    versions = ", ".join(f"{peer} {version(peer)}" for peer in peers)
    return f"Measured on {cpu}{family} ({target.name}, {caches}) with {compiler}; {versions}."
