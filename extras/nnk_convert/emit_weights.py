"""Generates the definitions of a model's constants as `static const nnk_tensor`."""

import numpy as np

from . import c_text
from .graph import Array, Tensor

TYPES = {
    "float32": ("float", "NNK_F32"),
    "int8": ("int8_t", "NNK_I8"),
    "uint8": ("uint8_t", "NNK_U8"),
    "int32": ("int32_t", "NNK_I32"),
}
STORAGE_AXIS_ORDER = {"NHWC": (0, 1, 2, 3), "OHWI": (0, 1, 2, 3), "IHWO": (3, 1, 2, 0)}
MAX_NUMERIC_ELEMENTS = 256  # Longer arrays are written as string literals, which compile many times faster.

STRINGS_BEGIN = """\
#if (defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__) || defined(__ARM_BIG_ENDIAN)
#error "These weights are little-endian. Convert the model again with --no-strings."
#endif

/* C99 guarantees strings of only 4,095 bytes. For a compiler that has a limit, convert with --no-strings. */
#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Woverlength-strings"
#endif
"""
STRINGS_END = """\
#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic pop
#endif
"""


def format_shape(tensor: Tensor) -> str:
    return f"{{{TYPES[tensor.dtype][1]}, NNK_{tensor.layout}, {', '.join(map(str, tensor.dims))}, 0}}"


def format_quantization(tensor: Tensor) -> str:
    return f"{c_text.format_literal(tensor.scales[0]) if len(tensor.scales) == 1 else 0}, {tensor.zero_point}"


def format_array(name: str, values: Array, use_strings: bool) -> tuple[str, str]:
    """Returns the C definition of the array `name`, and an expression for its address."""
    c_type = TYPES[values.dtype.name][0]
    if not use_strings or (values.size <= MAX_NUMERIC_ELEMENTS and np.isfinite(values).all()):
        return f"static const {c_type} {name}[{values.size}] = {{\n{c_text.format_numbers(values)}}};\n", name
    content = values.astype(values.dtype.newbyteorder("<")).tobytes()
    union = f"union {{ unsigned char bytes[{len(content)} + 1]; {c_type} values[{values.size}]; }}"
    return f"static const {union} {name} = {{\n{c_text.format_string_literal(content)}}};\n", f"{name}.values"


def format_constant(name: str, tensor: Tensor, use_strings: bool) -> str:
    data, address = format_array(
        f"{name}_data", tensor.values.transpose(STORAGE_AXIS_ORDER[tensor.layout]), use_strings
    )
    scales, scales_address = "", "NULL"
    if len(tensor.scales) > 1:
        scales, scales_address = format_array(f"{name}_scales", np.array(tensor.scales, np.float32), use_strings)
    return (
        f"{data}{scales}static const nnk_tensor {name} = {{\n    {address}, {format_shape(tensor)}, NNK_CONSTANT, 0,\n"
        f"    {{{format_quantization(tensor)}, {scales_address}, NULL}}}};\n"
    )


def format_weights(names: dict[Tensor, str], use_strings: bool) -> str:
    definitions = [format_constant(name, tensor, use_strings) for tensor, name in names.items()]
    return "\n".join([STRINGS_BEGIN, *definitions, STRINGS_END] if use_strings else definitions)
