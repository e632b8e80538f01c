"""Write onnx.json: small results of ONNX Runtime's quantization operators."""

import json
import os
from pathlib import Path
from typing import Any

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Must be set before the import below.

import numpy as np
import numpy.typing as npt
import onnxruntime as ort
from onnx import helper

Array = npt.NDArray[Any]
Case = dict[str, object]
SHAPE = (5, 12)


def run(op: str, inputs: list[Array], outputs: int = 1, **attributes: Any) -> list[Array]:
    """Run one operator."""
    feed = {f"in{index}": value for index, value in enumerate(inputs)}
    names = [f"out{index}" for index in range(outputs)]
    graph = helper.make_graph(
        [helper.make_node(op, list(feed), names, **attributes)],
        op,
        [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feed.items()
        ],
        [helper.make_empty_tensor_value_info(name) for name in names],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)
    return list(ort.InferenceSession(model.SerializeToString()).run(None, feed))


def flat(values: Array) -> list[float]:
    """List the values, floats in the fewest digits that keep their bits."""
    return [float(str(x)) if values.dtype.kind == "f" else int(x) for x in values.flat]


def signed(codes: Array) -> Array:
    """Shift unsigned codes to int8."""
    return (codes.astype(np.int16) - 128).astype(np.int8)


def quantized(x: Array, block: tuple[int, int], parts: list[Array], **attributes: Any) -> Case:
    """Describe int8 codes, scales and zero points, and what they dequantize to."""
    codes, scales, zero_points = parts
    return {
        "shape": SHAPE,
        "block": block,
        "input": flat(x),
        "scales": flat(scales),
        "zero_points": flat(zero_points),
        "codes": flat(codes),
        "dequantized": flat(run("DequantizeLinear", parts, **attributes)[0]),
    }


def given(rng: np.random.Generator) -> list[Case]:
    """QuantizeLinear per tensor, per row, per column and in blocks."""
    cases = []
    layouts: list[tuple[tuple[int, int], tuple[int, ...], dict[str, int]]] = [
        (SHAPE, (), {}),
        ((1, 12), (5,), {"axis": 0}),
        ((5, 1), (12,), {"axis": 1}),
        ((1, 8), (5, 2), {"axis": 1, "block_size": 8}),
    ]
    for block, grid, attributes in layouts:
        x = rng.standard_normal(SHAPE, dtype=np.float32)
        scales = np.asarray(rng.uniform(0.005, 0.03, grid), dtype=np.float32)
        zero_points = np.asarray(rng.integers(-60, 60, grid), dtype=np.int8)
        codes = run("QuantizeLinear", [x, scales, zero_points], **attributes)[0]
        cases.append(quantized(x, block, [codes, scales, zero_points], **attributes))
    return cases


def dynamic(rng: np.random.Generator) -> list[Case]:
    """DynamicQuantizeLinear on mixed, positive, negative and tiny values."""
    cases = []
    for low, high in [(-1.0, 3.0), (2.0, 900.0), (-7.0, -1.0), (-1e-12, 1e-13)]:
        x = rng.uniform(low, high, SHAPE).astype(np.float32)
        codes, scale, zero_point = run("DynamicQuantizeLinear", [x], outputs=3)
        cases.append(quantized(x, SHAPE, [signed(codes), scale, np.asarray(signed(zero_point))]))
    return cases


def products(rng: np.random.Generator) -> list[Case]:
    """MatMulInteger on unsigned bytes, for which ONNX Runtime never saturates."""
    cases: list[Case] = []
    for rows, depth, columns in [(1, 37, 5), (4, 18, 17)]:
        shapes = [(rows, depth), (depth, columns), (), (columns,)]
        inputs = [np.asarray(rng.integers(0, 256, shape), dtype=np.uint8) for shape in shapes]
        lhs, rhs, lhs_zero_point, rhs_zero_points = (flat(np.asarray(signed(x))) for x in inputs)
        cases.append(
            {
                "depth": depth,
                "lhs": lhs,
                "lhs_zero_point": lhs_zero_point[0],
                "rhs": rhs,
                "rhs_zero_points": rhs_zero_points,
                "result": flat(run("MatMulInteger", inputs)[0]),
            }
        )
    return cases


def main() -> None:
    ort.disable_telemetry_events()
    rng = np.random.default_rng(0)
    vectors = {"given": given(rng), "dynamic": dynamic(rng), "products": products(rng)}
    Path(__file__).with_name("onnx.json").write_text(json.dumps(vectors) + "\n", "utf-8")


if __name__ == "__main__":
    main()
