"""Formats identifiers, numbers and byte strings in the common subset of C99 and C++11."""

import re
import textwrap
from collections import Counter

import numpy as np

from .graph import Array, require

# With the output directory on the include path, a model's header would hide a system header of the same name.
SYSTEM_HEADERS = re.compile(
    "std.*|.*intrin|arm_.*|alloca|assert|complex|ctype|endian|errno|fcntl|features|fenv|float|inttypes|iso646|limits"
    "|locale|malloc|math|memory|omp|pthread|sched|setjmp|signal|strings?|tgmath|threads|time|unistd|wchar|wctype"
)
MAX_PREFIX_LENGTH = 40
MAX_COMMENT_LENGTH = 80
MAX_SUFFIX_LENGTH = 64
MAX_FLOAT = float(np.finfo(np.float32).max)
BYTES_PER_LINE = 1024  # After escaping, a line is within MSVC's limit of 16,380 characters for one string literal.
# Octal escapes end after three digits. A question mark could start a trigraph.
ESCAPES = [chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}" for byte in range(256)]


def make_prefix(name: str) -> str:
    """Returns a C identifier prefix for `name`. It may be a keyword, because a suffix always follows."""
    name = "_".join(re.findall("[a-z0-9]+", name.lower()))[:MAX_PREFIX_LENGTH].rstrip("_")
    is_usable = name[:1].isalpha() and not name.startswith("nnk") and not SYSTEM_HEADERS.fullmatch(name)
    return name if is_usable else f"model_{name}".rstrip("_")


def make_unique_suffixes(names: list[str]) -> list[str]:
    """Returns a distinct identifier suffix for each name, without the double underscores that C++ reserves.

    Where names reduce to one suffix, each gets its index appended, so that none can be mistaken for another.
    """
    stems = ["_".join(re.findall("[A-Za-z0-9]+", name))[:MAX_SUFFIX_LENGTH].rstrip("_") for name in names]
    counts = Counter(stems)
    used_suffixes = {stem for stem in stems if stem and counts[stem] == 1}
    suffixes = []
    for index, stem in enumerate(stems):
        suffix = stem
        if not stem or counts[stem] > 1:
            suffix = f"{stem}_{index}".lstrip("_")
            while suffix in used_suffixes:
                suffix += f"_{index}"
            used_suffixes.add(suffix)
        suffixes.append(suffix)
    return suffixes


def sanitize_comment(text: str) -> str:
    """Replaces stars, question marks and backslashes, which could end a C comment or splice lines."""
    text = re.sub(r"[^A-Za-z0-9 _.,:;/()\[\]=+-]", "_", text)
    return text if len(text) <= MAX_COMMENT_LENGTH else text[: MAX_COMMENT_LENGTH - 3] + "..."


def format_literal(value: int | float | str) -> str:
    if not isinstance(value, float):
        return str(value)
    require(abs(value) <= MAX_FLOAT, f"a scale or attribute is {value}; expected a finite float32 value")
    return f"{np.float32(value)!s}f"  # the fewest digits that give the same float


def format_numbers(values: Array) -> str:
    text = ", ".join(map(format_literal, values.ravel().tolist()))
    return textwrap.fill(text, 120, initial_indent="    ", subsequent_indent="    ", break_on_hyphens=False)


def format_string_literal(content: bytes) -> str:
    chunks = (content[start : start + BYTES_PER_LINE] for start in range(0, len(content), BYTES_PER_LINE))
    return "\n".join(f'    "{chunk.decode("latin-1").translate(ESCAPES)}"' for chunk in chunks)
