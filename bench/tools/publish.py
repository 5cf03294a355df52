"""Turns the TSV of one run of the benchmark into a table of every row and a chart.

Usage: python bench/tools/publish.py RESULTS.tsv PAGE.md CHART.svg
The table replaces what lies between the lines <!-- results --> and <!-- /results --> in the page.
"""

import csv
import math
import sys
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

import matplotlib
from matplotlib.figure import Figure

START_MARKER, END_MARKER = "<!-- results -->", "<!-- /results -->"
OWN_TIMES = {"nnk_us", "now_us", "copy_us", "kernels_us"}
PEER_NAMES = {
    "onednn": "oneDNN",
    "onednn_no_amx": "oneDNN without AMX",
    "xnnpack": "XNNPACK",
    "litert": "LiteRT",
    "onnxruntime": "ONNX Runtime",
    "pytorch": "PyTorch",
}
SET_TITLES = {
    "headline": "Headline convolutions",
    "networks": "Layers of common networks",
    "layers": "Other layers",
    "int8": "Other int8 operators",
    "local": "Locally connected",
    "elementwise": "Elementwise operators",
}

# The chart has no background, so each colour is a mid tone that shows on white and on black.
INK, FLOAT_COLOUR, INT8_COLOUR = "#7d8590", "#2f81f7", "#d9730d"


@dataclass(frozen=True)
class Row:
    """Times are kept as the benchmark rounded them, with '-' for none."""

    case: str
    kernel: str
    nnk_us: str
    copy_us: str
    best_peer: str
    peer_us: str
    ratio: float | None

    @property
    def is_float(self) -> bool:
        return self.case.split()[1].startswith("f")


def parse_row(cells: dict[str, str]) -> Row:
    peer_columns = [name for name in cells if name.endswith("_us") and name not in OWN_TIMES and cells[name] != "-"]
    best = min(peer_columns, key=lambda name: float(cells[name]), default="-")
    peer = best.removesuffix("_us")
    return Row(
        case=cells["case"].replace(" any", f" {cells['layout']}", 1),
        kernel=cells["kernel"] if cells["error"] == "-" else "**failed**",
        nnk_us=cells["nnk_us"],
        copy_us=cells["copy_us"],
        best_peer=PEER_NAMES.get(peer, peer),
        peer_us=cells.get(best, "-"),
        ratio=float(cells["ratio"]) if peer_columns else None,
    )


def read_sets(path: Path) -> dict[str, list[Row]]:
    sets = defaultdict(list)
    with path.open() as file:
        for cells in csv.DictReader(file, delimiter="\t", quoting=csv.QUOTE_NONE):
            name = Path(cells["set"]).stem
            sets[SET_TITLES.get(name, name.capitalize())].append(parse_row(cells))
    return sets


def ratios_of(rows: list[Row]) -> list[float]:
    return [row.ratio for row in rows if row.ratio]


# ---- The table ----


def table_line(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def summary_table(sets: dict[str, list[Row]]) -> list[str]:
    lines = [table_line("Set", "Rows with a peer", "Geometric mean", "Lowest", "Highest"), "|---|--:|--:|--:|--:|"]
    for title, rows in sets.items():
        if ratios := ratios_of(rows):
            figures = (f"{figure(ratios):.2f}" for figure in (geometric_mean, min, max))
            lines.append(table_line(title, len(ratios), *figures))
    return lines


def set_table(title: str, rows: list[Row]) -> list[str]:
    header = table_line("Case", "Kernel", "nnk, µs", "Copy, µs", "Fastest peer", "Peer, µs", "Ratio")
    lines = ["", f"### {title}", "", header, "|---|---|--:|--:|---|--:|--:|"]
    for row in rows:
        ratio = "-" if not row.ratio else f"{row.ratio:.2f}" if row.ratio >= 1 else f"**{row.ratio:.2f}**"
        lines.append(
            table_line(f"`{row.case}`", row.kernel, row.nnk_us, row.copy_us, row.best_peer, row.peer_us, ratio)
        )
    return lines


def write_tables(sets: dict[str, list[Row]], page: Path) -> None:
    before, _, rest = page.read_text().partition(START_MARKER)
    _, end, after = rest.partition(END_MARKER)
    if not end:
        sys.exit(f"{page} needs the lines {START_MARKER} and {END_MARKER}")
    lines = [*summary_table(sets), "", "A ratio in bold is a loss."]
    for title, rows in sets.items():
        lines += set_table(title, rows)
    page.write_text("\n".join([before + START_MARKER, "", *lines, "", END_MARKER + after]))


# ---- The chart ----


def draw_chart(sets: dict[str, list[Row]], path: Path) -> None:
    """A band for each set, with a dot for each row and a bar at their geometric mean."""
    colours = dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "xtick.color", "ytick.color"], INK)
    matplotlib.rcParams.update(colours | {"font.size": 11, "svg.hashsalt": "nnk"})
    bands = {title: rows for title, rows in sets.items() if ratios_of(rows)}
    figure = Figure(figsize=(9, 1.3 + 0.6 * len(bands)), layout="constrained")
    axes = figure.subplots()

    dots: dict[bool, list[tuple[float, float]]] = {True: [], False: []}
    for band, rows in enumerate(bands.values()):
        ranked = sorted((row.ratio, row.is_float) for row in rows if row.ratio)
        for rank, (ratio, is_float) in enumerate(ranked):  # neighbours take different heights, so that all show
            dots[is_float].append((ratio, band + 0.13 * (rank * 2 % 5 - 2)))
        mean = geometric_mean(ratios_of(rows))
        axes.vlines(mean, band - 0.38, band + 0.38, INK, linewidth=3, label=None if band else "geometric mean")
        axes.text(1.01, band, f"{mean:.2f}x", transform=axes.get_yaxis_transform(), va="center", weight="bold")
    for is_float, label, colour, marker in ((True, "float", FLOAT_COLOUR, "o"), (False, "int8", INT8_COLOUR, "D")):
        if dots[is_float]:
            axes.scatter(*zip(*dots[is_float], strict=True), s=22, c=colour, marker=marker, label=label, zorder=3)

    ratios = [1, *(ratio for rows in bands.values() for ratio in ratios_of(rows))]
    ticks = [2.0**power for power in range(math.floor(math.log2(min(ratios))), math.ceil(math.log2(max(ratios))) + 1)]
    axes.set_xscale("log")
    axes.minorticks_off()
    axes.set_xticks(ticks, [f"{tick:g}x" for tick in ticks])
    axes.set_xlim(min(ratios) / 1.15, max(ratios) * 1.15)
    axes.set_xlabel("The fastest peer's time over nnk's: right of the line, nnk is faster")
    axes.axvline(1, color=INK, linewidth=1.2)
    axes.grid(axis="x", color=INK, alpha=0.2)
    axes.set_yticks(range(len(bands)), list(bands))
    axes.set_ylim(len(bands) - 0.5, -0.5)
    axes.tick_params(length=0)
    axes.spines[:].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)
    figure.savefig(path, transparent=True, metadata={"Date": None})


def main() -> None:
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    results, page, chart = map(Path, sys.argv[1:])
    sets = read_sets(results)
    if not any(map(ratios_of, sets.values())):
        sys.exit(f"{results} has no row that a peer ran")
    write_tables(sets, page)
    draw_chart(sets, chart)


if __name__ == "__main__":
    main()
