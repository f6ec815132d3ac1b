#!/usr/bin/env python3
"""Makes the README's picture from the demo's report. On a quiet machine:

make demo && scripts/picture.py failover.html > docs/failover.svg
"""

import re
import sys
from pathlib import Path

CHART = "UDP packets received"
LEFT, HEADER, MARGIN = 84, 34, 12


def find(pattern: str, report: str) -> tuple[str, ...]:
    found = re.search(pattern, report, re.DOTALL)
    if not found:
        sys.exit(f"this is not the report of `intercrop lab run failover`: it has no {pattern}")
    return found.groups()


def style(report: str) -> str:
    """The report's rules for charts, in both its palettes. Not every viewer knows CSS variables."""
    rules = "\n".join(re.findall(r"^(?:svg |\.(?:ours|baseline|fault) ).*", report, re.MULTILINE))
    rules = re.sub(r"display: block; min-width: \w+;", "font-family: sans-serif;", rules)

    def coloured(palette: str) -> str:
        colours = dict(re.findall(r"--(\w+): (#\w+)", palette))
        return re.sub(r"var\(--(\w+)\)", lambda use: colours[use[1]], rules)

    light, dark = map(coloured, re.findall(r":root \{(.*?)\}", report, re.DOTALL))
    return f"{light}\n@media (prefers-color-scheme: dark) {{\n{dark}\n}}"


def legend(report: str, y: int) -> str:
    woven, plain = find(r"<td>UDP outage</td><td>(.*?)</td><td>(.*?)</td>", report)
    entries = [(LEFT, "ours", f"with weaving: an outage of {woven}"), (470, "baseline", f"without: {plain}")]
    return "\n".join(
        f'<path class="{tone}" d="M{x} {y - 5}h26"/>'
        f'<text class="name" x="{x + 34}" y="{y}" text-anchor="start" font-size="16">{text}</text>'
        for x, tone, text in entries
    )


def picture(report: str) -> str:
    find(r'(class="verdict passed")', report)
    *box, chart = find(rf'viewBox="0 (\S+) (\d+) (\d+)" role=img aria-label="{CHART}">(.*?)</svg>', report)
    top, width, height = map(int, box)
    # XML, unlike HTML, needs every attribute quoted.
    chart = re.sub(r' ([\w-]+)=([^"\s>]+)', r' \1="\2"', chart)
    x, y, width, height = -MARGIN, top - HEADER - MARGIN, width + MARGIN, height + HEADER + 2 * MARGIN
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{x} {y} {width} {height}" width="{width}">\n'
        f"<style>\n{style(report)}\n</style>\n"
        f'<rect x="{x + 1}" y="{y + 1}" width="{width - 2}" height="{height - 2}" rx="6"/>\n'
        f"{legend(report, y + HEADER - 4)}{chart}</svg>"
    )


if len(sys.argv) != 2:
    sys.exit(__doc__)
print(picture(Path(sys.argv[1]).read_text(encoding="utf-8")))
