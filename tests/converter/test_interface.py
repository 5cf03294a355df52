"""The generated interface: the memory of inputs and outputs, the accessors, and errors."""

import re
import subprocess

import numpy as np
import programs
import pytest
from builders import TfliteModel, node, save_onnx
from nnk_convert import c_text

PROGRAM = """
#include "net.h"
#include <assert.h>
#include <stdlib.h>
#include <string.h>
static net_model model;
static void check_mode(nnk_mode mode) {
    const size_t bytes = net_bytes(&model, mode);
    void *memory = malloc(bytes);
    assert(net_init(&model, mode, memory, bytes) == NNK_OK);
    %s
    free(memory);
}
int main(void) {
    check_mode(NNK_NOW);
    check_mode(NNK_RECORD);
    return 0;
}
"""
X = np.arange(-4, 4)
DOUBLE = node("Mul", ..., np.array([2], np.float32), out="double")
RESHAPE = np.array([2, 4])
# The nodes, and the expected value of each output.
ALIASING_CASES = {
    "in place": ([DOUBLE], {"double": 2 * X}),
    "chain": (
        [DOUBLE, *[node("Concat", ..., axis=1)] * 3, node("Relu", out="y")],
        {"y": np.maximum(2 * X, 0)},
    ),
    "in place on a view": ([node("Reshape", ..., RESHAPE), DOUBLE], {"double": 2 * X}),
    "view of the input": ([node("Reshape", ..., RESHAPE, out="view"), DOUBLE], {"view": X, "double": 2 * X}),
    "the input itself": ([node("Identity", out="same"), DOUBLE], {"same": X, "double": 2 * X}),
    "one tensor twice": (
        [DOUBLE, node("Identity", out="same"), node("Reshape", ..., RESHAPE, out="view")],
        {"view": 2 * X, "double": 2 * X, "same": 2 * X},
    ),
    "read by a later layer": ([DOUBLE, node("Relu", out="y")], {"double": 2 * X, "y": np.maximum(2 * X, 0)}),
}


def run_statements(directory, statements):
    """Runs C statements on an initialized model, in both modes."""
    (directory / "main.c").write_text(PROGRAM % "\n    ".join(statements))
    sources = [directory / "main.c", directory / "net.c"]
    programs.run_command(*programs.CXX11, "-fsyntax-only", *sources)
    programs.run_command(*programs.HOST_COMPILER, *sources, "-o", directory / "program")
    programs.run_command(directory / "program")


def assert_separate_memory(directory, c_type, x, expected_outputs):
    """Runs twice on one input, then overwrites each input and output in turn and checks those that remain."""
    fields = {"input": x} | expected_outputs
    statements = [f"const {c_type} {field}[] = {{{str(values.tolist())[1:-1]}}};" for field, values in fields.items()]
    checks = [f"assert(!memcmp(model.{field}, {field}, sizeof {field}));" for field in fields]
    statements += ["memcpy(model.input, input, sizeof input);", *["assert(!net_run(&model));", *checks] * 2]
    for index, field in enumerate(fields):
        statements += [f"memset(model.{field}, 0x55, sizeof {field});", *checks[index + 1 :]]
    run_statements(directory, statements)


@pytest.mark.parametrize("name", ALIASING_CASES)
def test_inputs_and_outputs_have_their_own_memory(name, tmp_path):
    nodes, expected = ALIASING_CASES[name]
    programs.convert_model(save_onnx(tmp_path / "m.onnx", (1, 8), nodes, outputs=list(expected)), tmp_path)
    fields = ["output"] if len(expected) == 1 else [f"output{index}" for index in range(len(expected))]
    assert_separate_memory(tmp_path, "float", X, dict(zip(fields, expected.values(), strict=True)))


@pytest.mark.parametrize(("dtype", "x"), [("int8", np.arange(-128, 128)), ("uint8", np.arange(256))])
def test_copied_quantized_output_keeps_every_value(dtype, x, tmp_path):
    model = TfliteModel(dtype, (1, 256)).add("QUANTIZE", [...], (1, 256), zero=4)
    model.graph.outputs = [0, model.last, model.last]
    programs.convert_model(model.save(tmp_path / "m.tflite"), tmp_path)
    y = np.minimum(x + 1, x.max())
    assert_separate_memory(tmp_path, f"{dtype}_t", x, {"output0": x, "output1": y, "output2": y})


def test_state_is_fed_back(tmp_path):
    nodes = [node("Add", "x", "state", out="sum"), node("Mul", ..., "x", out="product")]
    programs.convert_model(save_onnx(tmp_path / "m.onnx", (1, 1), nodes, ["x", "state"], ["product", "sum"]), tmp_path)
    step = ["assert(!net_run(&model));", "*net_get_input_state(&model) = *net_get_output_sum(&model);"]
    start = ["*net_get_input_x(&model) = 2;", "*net_get_input_state(&model) = 1;"]
    run_statements(tmp_path, [*start, *step * 3, "assert(*net_get_output_product(&model) == 14);"])


def test_flag_shares_the_memory(tmp_path):
    programs.convert_model(save_onnx(tmp_path / "m.onnx", (1, 1), [DOUBLE]), tmp_path, "--share-io-memory")
    assert "overwrites the inputs" in (tmp_path / "net.h").read_text()
    statements = ["*model.input = 3;", "assert(!net_run(&model));", "assert(*model.output == 6);"]
    run_statements(tmp_path, [*statements, "assert(model.input == model.output && NET_LEAST_BYTES == 128);"])


def test_run_fails_unless_the_model_is_initialized(relu, tmp_path):
    programs.convert_model(relu, tmp_path)
    recover = "assert(!net_init(&model, mode, memory, bytes) && !net_run(&model));"
    statements = [
        "net_bytes(&model, mode);",
        "assert(net_run(&model) == NNK_ERROR_MODE);",
        recover,
        "assert(net_init(&model, mode, memory, 1) == NNK_ERROR_MEMORY && net_run(&model) == NNK_ERROR_MEMORY);",
        recover,
        'model.ctx.force_kernel = "no such kernel";',
        "assert(net_init(&model, mode, memory, bytes) == NNK_ERROR_KERNEL);",
        "model.ctx.force_kernel = NULL;",
        "assert(net_run(&model) == NNK_ERROR_KERNEL);",
        recover,
    ]
    for field in ("input", "output"):
        statements += [f"model.{field}++;", "assert(net_run(&model) == NNK_ERROR_BINDING);"]
        statements += [f"model.{field}--;", "assert(net_run(&model) == NNK_ERROR_BINDING);", recover]
    run_statements(tmp_path, statements)


@pytest.mark.parametrize(
    ("shape", "flag", "message"),
    [((2**28, 1), "-m32", "address space"), ((1, 1), "-D__ARM_BIG_ENDIAN", "--no-strings")],
)
def test_unsuitable_target_does_not_compile(shape, flag, message, tmp_path):
    programs.convert_model(save_onnx(tmp_path / "m.onnx", shape, [DOUBLE]), tmp_path)
    command = [*programs.C99, "-ffreestanding", "-fsyntax-only", tmp_path / "net.c"]
    programs.run_command(*command)
    assert message in subprocess.run([*command, flag], capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Logits", "/head/box:0", "a__b_"], ["Logits", "head_box_0", "a_b"]),
        (["a.b", "a/b", "a_b_0", "猫", "", "3"], ["a_b_0_0", "a_b_1", "a_b_0", "3_3", "4", "3"]),
        (["x" * 70 + "1", "x" * 70 + "2"], ["x" * 64 + "_0", "x" * 64 + "_1"]),
    ],
)
def test_suffixes_are_unique(names, expected):
    assert c_text.make_unique_suffixes(names) == expected


def test_accessors_return_the_named_outputs(tmp_path):
    names = ["run", "int", "a.b", "a/b", "猫", "*/ #error ??/\n\x1b[2J", "$name", "multiply1_b", "NULL"]
    nodes = [node("Mul", "x", np.array([index], np.float32), out=name) for index, name in enumerate(names)]
    table = programs.convert_model(save_onnx(tmp_path / "m.onnx", (1, 1), nodes, outputs=names), tmp_path)
    rows = re.findall(r"^(output\d) +float32 +1x1 +(\w+)\(\) +(.*)$", table, re.MULTILINE)
    assert [name for _, _, name in rows] == [re.sub("[\n\x1b]", " ", name) for name in names]
    statements = ["*net_get_input_x(&model) = 1;", "assert(!net_run(&model));"]
    for index, (field, accessor, _) in enumerate(rows):
        statements += [f"assert({accessor}(&model) == model.output{index} && *model.{field} == {index});"]
    run_statements(tmp_path, statements)
