"""Formats the results as a Markdown table."""

import platform
import re
from pathlib import Path

from verify import Variant

TITLES = {
    "resnet18": "ResNet-18",
    "mobilenetv2": "MobileNetV2",
    "pretrainedResnet": "ResNet-8",
    "pretrainedResnet_quant": "ResNet-8, int8",
    "kws_ref_model": "Keyword spotting, int8",
    "vww_96_int8": "Visual wake words, int8",
    "ad01_int8": "Anomaly detection, int8",
}


def get_processor_name() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    match = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    return match[1] if match else platform.machine()


def format_time(microseconds: float) -> str:
    return f"{microseconds:,.{0 if microseconds >= 1000 else 1}f}"


def format_row(stem: str, times: dict[Variant, float], baselines: list[str]) -> list[str]:
    cells, best = [TITLES.get(stem, stem)], {}
    for runtime in ["nnk", *baselines]:
        best[runtime], name = min(
            (time, name) for (variant_runtime, name), time in times.items() if variant_runtime == runtime
        )
        arithmetic, _, _ = name.rpartition(", ")  # is named only if it differs from the model's
        cells.append(format_time(best[runtime]) + (f" ({arithmetic})" if arithmetic else ""))
    ratio = round(min(best[baseline] for baseline in baselines) / best["nnk"], 2)
    return [*cells, f"{ratio:.2f}" if ratio >= 1 else f"**{ratio:.2f}**"]


def format_table(results: dict[str, dict[Variant, float]], versions: dict[str, str]) -> str:
    baselines = list(versions)
    stems = [stem for stem in TITLES if stem in results] + [stem for stem in results if stem not in TITLES]
    heading = ["Model", *(f"{runtime}, µs" for runtime in ["nnk", *baselines]), "Ratio"]
    lines = [
        f"| {' | '.join(cells)} |"
        for cells in [heading, *(format_row(stem, results[stem], baselines) for stem in stems)]
    ]
    lines.insert(1, "|---|" + "--:|" * (len(heading) - 1))
    software = ", ".join(f"{baseline} {version}" for baseline, version in versions.items())
    return "\n".join([*lines, "", f"One thread of {get_processor_name()}. The baselines are {software}."])
