"""The models that ONNX Runtime runs, and real activations taken from one."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import numpy.typing as npt
import onnx
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_dynamic
from tokenizers import Tokenizer

from .timing import Timer, timer

Array = npt.NDArray[Any]
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
SAMPLE_TEXT = Path(__file__).parents[2] / "crates/cli/src/sample.txt"

ort.disable_telemetry_events()
logging.disable(logging.WARNING)  # quantize_dynamic warns on every call.


def load(model: Path | bytes, threads: int) -> ort.InferenceSession:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"])


def bound(model: Path | bytes, threads: int, feed: Mapping[str, Array], calls: int = 1) -> Timer:
    """Time a model with its buffers bound once, which is its fastest way to run."""
    runtime = load(model, threads)
    inputs = {
        it.name: ort.OrtValue.ortvalue_from_numpy(feed[it.name]) for it in runtime.get_inputs()
    }
    outputs = runtime.run_with_ort_values(None, inputs)
    binding = runtime.io_binding()
    for name, value in inputs.items():
        binding.bind_ortvalue_input(name, value)
    for output, value in zip(runtime.get_outputs(), outputs, strict=True):
        binding.bind_ortvalue_output(output.name, value)
    # The binding does not keep its values alive.
    return timer(lambda: (runtime.run_with_iobinding(binding), inputs, outputs), calls)


def dynamic_int8(model: Path | onnx.ModelProto, path: Path) -> Path:
    """Per-channel int8 weights, and activations quantized per tensor at run time."""
    quantize_dynamic(
        model,
        path,
        op_types_to_quantize=["MatMul", "Attention"],
        per_channel=True,
        weight_type=QuantType.QInt8,
        extra_options={"DefaultTensorType": TensorProto.FLOAT},
    )
    return path


def linear_layers(shape: tuple[int, int, int], copies: int, blocks: bool) -> onnx.ModelProto:
    """Independent layers: in float, or with 8-bit weights in blocks of 128 and int8 compute."""
    rows, depth, columns = shape
    rng = np.random.default_rng(0)
    nodes = []
    constants: dict[str, Array] = {}
    for copy in range(copies):
        x, w, b, y = (f"{name}{copy}" for name in "xwby")
        constants[b] = rng.random(columns, dtype=np.float32)
        if blocks:
            grid = (columns, -(-depth // 128))
            constants[w] = rng.integers(1, 256, (*grid, 128), dtype=np.uint8)
            constants[f"{w}s"] = rng.random(grid, dtype=np.float32)
            sizes: dict[str, Any] = {"K": depth, "N": columns, "bits": 8, "block_size": 128}
            inputs = [x, w, f"{w}s", "", "", b]
            nodes.append(
                helper.make_node(
                    "MatMulNBits", inputs, [y], domain="com.microsoft", accuracy_level=4, **sizes
                )
            )
        else:
            constants[w] = rng.random((depth, columns), dtype=np.float32) - np.float32(0.5)
            nodes.append(helper.make_node("MatMul", [x, w], [f"{y}p"]))
            nodes.append(helper.make_node("Add", [f"{y}p", b], [y]))

    def ends(name: str, width: int) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(f"{name}{copy}", TensorProto.FLOAT, [rows, width])
            for copy in range(copies)
        ]

    weights = [numpy_helper.from_array(value, name) for name, value in constants.items()]
    graph = helper.make_graph(nodes, "linear", ends("x", depth), ends("y", columns), weights)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def bert_inputs(ids: Array) -> dict[str, Array]:
    return {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }


def minilm(file: str = "model.onnx") -> Path:
    return Path(hf_hub_download(MINILM_ONNX, f"onnx/{file}"))


def layer_inputs() -> Array:
    """For each token of the sample text, the inputs of MiniLM's linear layers, side by side."""
    model = onnx.load(minilm())
    weights = {constant.name for constant in model.graph.initializer}
    layers = [
        node for node in model.graph.node if node.op_type == "MatMul" and node.input[1] in weights
    ]
    names = list(dict.fromkeys(layer.input[0] for layer in layers))
    model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in names)
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM_ONNX, "tokenizer.json"))
    tokenizer.padding = None
    ids = np.array(
        [list(tokenizer.compile().encode(SAMPLE_TEXT.read_text("utf-8")).ids)], dtype=np.int64
    )
    outputs = load(model.SerializeToString(), 1).run(names, bert_inputs(ids))
    return np.concatenate([output[0] for output in outputs], axis=1)


def activations(rows: int, depth: int, folder: Path) -> tuple[Array, Path]:
    """Real activations, with their outliers, repeated to fill the shape; and a file of them."""
    if not (kept := folder / "layer_inputs.npy").exists():
        np.save(kept, layer_inputs()[:256, :4096])
    x = np.ascontiguousarray(np.resize(np.resize(np.load(kept).T, (depth, 256)).T, (rows, depth)))
    x.tofile(file := folder / "activations.f32")
    return x, file
