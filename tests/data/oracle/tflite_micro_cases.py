"""Prints random int8 cases, with TFLite Micro's outputs, in the notation of tests/README.md.

Needs `pip install tflite-micro`. Each case is a model of one operator, run on the interpreter's reference kernels.
"""

import argparse
from dataclasses import dataclass, field
from functools import partial
from itertools import product

import flatbuffers
import numpy as np
from tflite_micro.python.tflite_micro import runtime
from tflite_micro.tensorflow.lite.micro.python import schema_py_generated as schema

NHWC_TO_NCHW = (0, 3, 1, 2)
ACTIVATIONS = {
    "NONE": {},
    "RELU": {"act": "relu"},
    "RELU6": {"act": "relu6"},
    "RELU_N1_TO_1": {"act": "clamp", "low": -1, "high": 1},
}
COORDINATES = ("half_pixel", "align_corners", "asymmetric")
TYPE_NAMES = {"int8": "i8", "uint8": "u8", "float32": "f32"}


@dataclass
class Tensor:
    values: np.ndarray
    scales: list = field(default_factory=list)
    zero_point: int = 0
    axis: int = 0  # the axis of the per-channel scales
    is_constant: bool = False

    def get_case_keys(self, name):
        return {f"{name}_scale": self.scales[0], f"{name}_zero": self.zero_point} if self.scales else {}

    def get_logical_values(self):
        return self.values.transpose(NHWC_TO_NCHW) if self.values.ndim == 4 else self.values


# ---- Running one operator ----


def add_tensor(model, tensor):
    entry = schema.TensorT()
    entry.shape = list(tensor.values.shape)
    entry.type = getattr(schema.TensorType, tensor.values.dtype.name.upper())
    if tensor.scales:
        entry.quantization = schema.QuantizationParametersT()
        entry.quantization.scale = tensor.scales
        entry.quantization.zeroPoint = [tensor.zero_point] * len(tensor.scales)
        entry.quantization.quantizedDimension = tensor.axis
    if tensor.is_constant:
        entry.buffer = len(model.buffers)
        model.buffers.append(schema.BufferT(data=np.frombuffer(tensor.values.tobytes(), np.uint8)))
    model.subgraphs[0].tensors.append(entry)


def run_operator(name, inputs, y, options_name=None, **options):
    """Runs the builtin operator `name` on TFLite Micro, and stores its output in y.values."""
    code = getattr(schema.BuiltinOperator, name)
    operator = schema.OperatorT(inputs=list(range(len(inputs))), outputs=[len(inputs)])
    if options_name:
        operator.builtinOptionsType = getattr(schema.BuiltinOptions, options_name)
        operator.builtinOptions = getattr(schema, options_name + "T")(**options)
    variable_indices = [index for index, tensor in enumerate(inputs) if not tensor.is_constant]
    model = schema.ModelT(
        version=3,
        operatorCodes=[schema.OperatorCodeT(deprecatedBuiltinCode=code, builtinCode=code)],
        subgraphs=[
            schema.SubGraphT(tensors=[], inputs=variable_indices, outputs=operator.outputs, operators=[operator])
        ],
        buffers=[schema.BufferT()],
    )
    for tensor in [*inputs, y]:
        add_tensor(model, tensor)
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")

    interpreter = runtime.Interpreter.from_bytes(bytes(builder.Output()), arena_size=1 << 22)
    for input_index, index in enumerate(variable_indices):
        interpreter.set_input(inputs[index].values, input_index)
    interpreter.invoke()
    y.values = interpreter.get_output(0).copy()


def print_case(operator, keys, x, y, **operands):
    n, h, w, ic = x.values.shape
    keys = {"n": n, "h": h, "w": w, "ic": ic} | keys | x.get_case_keys("x") | y.get_case_keys("y")
    print(operator, "q8 any", *(f"{key}={value!s}" for key, value in keys.items()))
    for name, values in ({"x": x.get_logical_values()} | operands).items():
        print("given", name, *np.ravel(values))
    print("want y", *y.get_logical_values().ravel(), end="\n\n")


# ---- Generating cases ----


class CaseGenerator:
    def __init__(self, seed, max_size, max_channels):
        self.rng = np.random.default_rng(seed)
        self.max_size = max_size
        self.max_channels = max_channels

    def generate_int(self, low, high):
        return int(self.rng.integers(low, high + 1))

    def generate_pair(self, maximum):
        return self.generate_int(1, maximum), self.generate_int(1, maximum)

    def generate_scale(self, low, high):
        """Returns a log-uniform scale. A quarter are powers of two, which make ties common."""
        exponent = self.rng.uniform(np.log2(low), np.log2(high))
        return np.float32(2 ** (round(exponent) if self.generate_int(0, 3) == 0 else exponent))

    def generate_shape(self):
        return self.generate_int(1, 2), *self.generate_pair(self.max_size), self.generate_int(2, self.max_channels)

    def generate_tensor(self, shape, low=0.005, high=0.1, dtype=np.int8):
        minimum, maximum = np.iinfo(dtype).min, np.iinfo(dtype).max
        values = self.rng.integers(minimum, maximum + 1, shape).astype(dtype)
        return Tensor(values, [self.generate_scale(low, high)], self.generate_int(minimum, maximum))

    def generate_activation(self):
        name = self.rng.choice(["NONE", "NONE", *ACTIVATIONS])
        return {"fusedActivationFunction": getattr(schema.ActivationFunctionType, name)}, ACTIVATIONS[name]

    def generate_window(self, x, transposed=False, max_dilation=1):
        """Returns the filter's size, y's height and width, the operator's options and the case's keys."""
        k, stride, dilation = (
            np.array(self.generate_pair(maximum)) for maximum in (min(self.max_size, 5), 3, max_dilation)
        )
        size, span = np.array(x.values.shape[1:3]), (k - 1) * dilation + 1
        is_same_padding = self.generate_int(0, 1) or (not transposed and any(span > size))
        if transposed:
            result = size * stride if is_same_padding else (size - 1) * stride + span
        else:
            result = -(-size // stride) if is_same_padding else (size - span) // stride + 1
        padding = schema.Padding.SAME if is_same_padding else schema.Padding.VALID
        options = {"padding": padding, "strideH": stride[0], "strideW": stride[1]}
        keys = {"k": "{}x{}".format(*k), "stride": "{}x{}".format(*stride), "pad": "same" if is_same_padding else 0}
        if max_dilation > 1:
            options |= {"dilationHFactor": dilation[0], "dilationWFactor": dilation[1]}
            keys["dilation"] = "{}x{}".format(*dilation)
        return k, result, options, keys

    def generate_weights(self, x, y, shape, axis=0, one_scale=False):
        """Returns a filter and a bias that leave most of y unsaturated."""
        channels = shape[axis]
        deviation = 7000 * np.sqrt(np.prod(shape) / channels)
        typical_scale = 40 * y.scales[0] / (x.scales[0] * deviation)
        scales = [
            self.generate_scale(typical_scale / 2, typical_scale * 2) for _ in range(1 if one_scale else channels)
        ]
        w = Tensor(self.generate_tensor(shape).values, scales, axis=axis, is_constant=True)
        bias = self.rng.normal(0, deviation / 2, channels).astype(np.int32)
        return w, Tensor(bias, [x.scales[0] * scale for scale in scales], is_constant=True)

    def print_conv_case(self, kind):
        x = self.generate_tensor(self.generate_shape())
        n, _, _, ic = x.values.shape
        transposed, multiplier = kind == "transposed", self.generate_int(1, 2)
        oc = ic * multiplier if kind == "depthwise" else self.generate_int(1, self.max_channels)
        k, size, options, keys = self.generate_window(x, transposed, 1 if transposed else 2)
        activation_options, activation_keys = self.generate_activation()
        y = self.generate_tensor((n, *size, oc))
        options |= activation_options
        if kind == "depthwise":
            w, bias = self.generate_weights(x, y, (1, *k, oc), axis=3)
            run_operator(
                "DEPTHWISE_CONV_2D", [x, w, bias], y, "DepthwiseConv2DOptions", depthMultiplier=multiplier, **options
            )
            keys["groups"] = ic
        elif transposed:
            w, bias = self.generate_weights(x, y, (oc, *k, ic))
            y_shape = Tensor(np.array(y.values.shape, np.int32), is_constant=True)
            run_operator("TRANSPOSE_CONV", [y_shape, w, x, bias], y, "TransposeConvOptions", **options)
        else:
            w, bias = self.generate_weights(x, y, (oc, *k, ic))
            run_operator("CONV_2D", [x, w, bias], y, "Conv2DOptions", **options)
        filter_ = w.get_logical_values() if kind == "plain" else w.values.transpose(3, 0, 1, 2)
        operator = "conv_transpose" if transposed else "conv"
        print_case(operator, {"oc": oc} | keys | activation_keys, x, y, w=filter_, w_scale=w.scales, bias=bias.values)

    def print_dense_case(self, one_scale):
        n, ic, oc = (
            self.generate_int(1, self.max_size),
            self.generate_int(1, 3 * self.max_channels),
            self.generate_int(2, self.max_channels),
        )
        x, y = self.generate_tensor((n, 1, 1, ic)), self.generate_tensor((n, oc))
        w, bias = self.generate_weights(x, y, (oc, ic), one_scale=one_scale)
        options, activation_keys = self.generate_activation()
        run_operator("FULLY_CONNECTED", [x, w, bias], y, "FullyConnectedOptions", **options)
        print_case("dense", {"oc": oc} | activation_keys, x, y, w=w.values, w_scale=w.scales, bias=bias.values)

    def print_arithmetic_case(self, operator):
        shape = n, _, _, c = self.generate_shape()
        b_shapes = {
            "none": shape,
            "channels": (1, 1, 1, c),
            "value": (1, 1, 1, 1),
            "image_channels": (n, 1, 1, c),
            "image_value": (n, 1, 1, 1),
        }
        broadcast, swap = self.rng.choice(list(b_shapes)), self.generate_int(0, 1)
        x, b = self.generate_tensor(shape), self.generate_tensor(b_shapes[broadcast])
        typical_scale = x.scales[0] + b.scales[0] if operator == "add" else 150 * x.scales[0] * b.scales[0]
        y = self.generate_tensor(shape, typical_scale / 2, typical_scale * 2)
        options, activation_keys = self.generate_activation()
        name = operator[:3]
        run_operator(name.upper(), [b, x] if swap else [x, b], y, name.title() + "Options", **options)
        print_case(
            operator,
            {"broadcast": broadcast, "swap": swap} | activation_keys | b.get_case_keys("b"),
            x,
            y,
            b=b.get_logical_values(),
        )

    def print_pool_case(self, operator, name):
        x = self.generate_tensor(self.generate_shape())
        n, _, _, c = x.values.shape
        k, size, options, keys = self.generate_window(x)
        y = Tensor(np.empty((n, *size, c), np.int8), x.scales, x.zero_point)
        run_operator(name, [x], y, "Pool2DOptions", filterHeight=k[0], filterWidth=k[1], **options)
        print_case(operator, keys, x, y)

    def print_concat_case(self):
        """TFLite Micro concatenates only tensors that have the same scale."""
        x, axis = self.generate_tensor(self.generate_shape()), self.generate_int(0, 3)
        shape = list(x.values.shape)
        shape[axis] = self.generate_int(1, self.max_size)
        b = Tensor(self.generate_tensor(shape).values, x.scales, x.zero_point)
        y = Tensor(np.zeros_like(np.concatenate([x.values, b.values], axis)), x.scales, x.zero_point)
        run_operator("CONCATENATION", [x, b], y, "ConcatenationOptions", axis=axis)
        print_case(
            "concat",
            {"axis": "nhwc"[axis], "b_size": shape[axis]} | b.get_case_keys("b"),
            x,
            y,
            b=b.get_logical_values(),
        )

    def print_softmax_case(self):
        x = self.generate_tensor(
            (self.generate_int(1, 2), 1, self.generate_int(1, 2), self.generate_int(2, 4 * self.max_channels)), 0.002, 2
        )
        y = Tensor(np.zeros_like(x.values), [np.float32(1 / 256)], -128)
        run_operator("SOFTMAX", [x], y, "SoftmaxOptions", beta=1.0)
        print_case("softmax", {}, x, y)

    def print_convert_case(self, x_type, y_type):
        shape = self.generate_shape()
        x, y = (
            self.generate_tensor(shape, dtype=np.int8 if dtype == "float32" else dtype) for dtype in (x_type, y_type)
        )
        if x_type == "float32":
            x = Tensor((self.rng.integers(-600, 600, shape) / 4 * y.scales[0]).astype(np.float32))
        if y_type == "float32":
            y = Tensor(np.zeros(shape, np.float32))
        run_operator("QUANTIZE" if y.scales else "DEQUANTIZE", [x], y)
        print_case("convert", {"x_type": TYPE_NAMES[x_type], "y_type": TYPE_NAMES[y_type]}, x, y)

    def print_mean_case(self):
        x = self.generate_tensor(self.generate_shape())
        n, _, _, c = x.values.shape
        y = self.generate_tensor((n, 1, 1, c), x.scales[0] / 4, x.scales[0] * 2)
        if self.generate_int(0, 3) == 0:
            y.scales, y.zero_point = x.scales, x.zero_point
        run_operator(
            "MEAN", [x, Tensor(np.array([1, 2], np.int32), is_constant=True)], y, "ReducerOptions", keepDims=True
        )
        print_case("mean", {}, x, y)

    def print_pad_case(self, with_value):
        x = self.generate_tensor(self.generate_shape())
        edges = self.rng.integers(0, 3, (4, 2)).astype(np.int32)
        edges[0] = 0
        y = Tensor(np.pad(x.values, edges), x.scales, x.zero_point)
        inputs = [x, Tensor(edges, is_constant=True)]
        keys = {"oc": y.values.shape[3], "c_before": edges[3, 0], "pad": "{},{},{},{}".format(*edges[1:3].T.ravel())}
        if with_value:
            quantized = self.generate_int(-128, 127)
            inputs.append(Tensor(np.array([quantized], np.int8), x.scales, x.zero_point, is_constant=True))
            keys["fill"] = (quantized - x.zero_point) * x.scales[0]
        run_operator("PADV2" if with_value else "PAD", inputs, y)
        print_case("pad", keys, x, y)

    def print_resize_case(self, interpolation, coordinates):
        x, size = self.generate_tensor(self.generate_shape()), self.generate_pair(2 * self.max_size)
        n, _, _, c = x.values.shape
        y = Tensor(np.empty((n, *size, c), np.int8), x.scales, x.zero_point)
        name = "RESIZE_BILINEAR" if interpolation == "bilinear" else "RESIZE_NEAREST_NEIGHBOR"
        options = {"alignCorners": coordinates == "align_corners", "halfPixelCenters": coordinates == "half_pixel"}
        inputs = [x, Tensor(np.array(size, np.int32), is_constant=True)]
        run_operator(name, inputs, y, name.title().replace("_", "") + "Options", **options)
        keys = {"y_size": "{}x{}".format(*size), "interpolation": interpolation, "coordinates": coordinates}
        print_case("resize", keys, x, y)

    def get_case_printers(self):
        conversions = ["float32 int8", "int8 float32", "int8 int8", "uint8 float32", "uint8 int8"]
        return [
            *(partial(self.print_conv_case, kind) for kind in ("plain", "depthwise", "transposed")),
            *(partial(self.print_dense_case, one_scale) for one_scale in (True, False)),
            *(partial(self.print_arithmetic_case, operator) for operator in ("add", "multiply")),
            partial(self.print_pool_case, "max_pool", "MAX_POOL_2D"),
            partial(self.print_pool_case, "avg_pool", "AVERAGE_POOL_2D"),
            self.print_concat_case,
            self.print_softmax_case,
            *(partial(self.print_convert_case, *types.split()) for types in conversions),
            self.print_mean_case,
            *(partial(self.print_pad_case, with_value) for with_value in (False, True)),
            *(partial(self.print_resize_case, *kind) for kind in product(("nearest", "bilinear"), COORDINATES)),
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--each", type=int, default=200, help="cases of each kind")
    parser.add_argument("--side", type=int, default=9, help="the largest height and width")
    parser.add_argument("--channels", type=int, default=20, help="the largest channel count")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    flags = " ".join(f"--{name} {value}" for name, value in vars(arguments).items())
    print(f"# TFLite Micro's outputs, from tests/data/oracle/tflite_micro_cases.py {flags}\n")
    for print_random_case in CaseGenerator(arguments.seed, arguments.side, arguments.channels).get_case_printers():
        for _ in range(arguments.each):
            print_random_case()


if __name__ == "__main__":
    main()
