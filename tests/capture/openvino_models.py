"""Runs small OpenVINO models, with fixed and dynamic shapes, and prints their results."""

from itertools import product

import numpy as np
import openvino
import openvino.opset13 as ops

random = np.random.default_rng(0)


def numbers(*shape):
    return random.normal(size=shape).astype(np.float32)


def convolutions(x):
    for size in 3, 1:
        weights = ops.constant(numbers(32, 32, size, size))
        x = ops.relu(ops.convolution(x, weights, [1, 1], [0, 0], [0, 0], [1, 1]))
    return x


def attention(x):
    query = ops.matmul(x, ops.constant(numbers(64, 64)), False, True)
    mixed = ops.matmul(ops.softmax(ops.matmul(query, x, False, True), 2), x, False, False)
    return ops.matmul(mixed, ops.constant(numbers(64, 64)), False, True)


MODELS = [(convolutions, [1, 32, 9, 9], [-1, 32, -1, -1]), (attention, [1, 9, 64], [-1, -1, 64])]
for (layers, *shapes), which, precision in product(MODELS, [0, 1], ["f32", "bf16"]):
    x = ops.parameter(shapes[which], np.float32)
    options = {"INFERENCE_PRECISION_HINT": precision}
    model = openvino.Core().compile_model(openvino.Model([layers(x)], [x]), "CPU", options)
    result = model(numbers(*shapes[0]))[0]
    print(result.shape, result.sum(), flush=True)
