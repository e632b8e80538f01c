"""Peers for models that the hub holds in no form of theirs.

Each has the real model's shapes and random weights, since its speed does not depend on them.
"""

import json
import subprocess
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import QuantType, quantize_static

from .onnx_models import Array
from .timing import Timer

RNG = np.random.default_rng(0)


def noise(*shape: int) -> Array:
    return RNG.standard_normal(shape, dtype=np.float32) * np.float32(0.03)


class Graph:
    """An ONNX graph from one input, `x`."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[TensorProto] = []

    def weight(self, *shape: int) -> str:
        self.weights.append(numpy_helper.from_array(noise(*shape), f"w{len(self.weights)}"))
        return str(self.weights[-1].name)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"y{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def model(self, shape: list[int]) -> onnx.ModelProto:
        x = helper.make_tensor_value_info("x", TensorProto.FLOAT, shape)
        y = helper.make_tensor_value_info(self.nodes[-1].output[0], TensorProto.FLOAT, None)
        graph = helper.make_graph(self.nodes, "model", [x], [y], self.weights)
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def fused_encoder(shape: list[int], layers: int) -> onnx.ModelProto:
    """BERT's layers in ONNX Runtime's own fused ops, without the embeddings."""
    graph, x, width = Graph(), "x", shape[-1]
    add, weight, domain = graph.add, graph.weight, "com.microsoft"

    def project(y: str, skip: str, inputs: int) -> str:
        y, vectors = add("MatMul", y, weight(inputs, width)), [weight(width) for _ in range(3)]
        return add("SkipLayerNormalization", y, skip, *vectors, domain=domain)

    for _ in range(layers):
        qkv = weight(width, 3 * width), weight(3 * width)
        x = project(add("Attention", x, *qkv, num_heads=12, domain=domain), x, width)
        wide = add("MatMul", x, weight(width, 4 * width))
        x = project(add("BiasGelu", wide, weight(4 * width), domain=domain), x, 4 * width)
    return graph.model(shape)


def resnet18(image: Array, path: Path) -> Path:
    """In static int8, with its batch norms folded into the convolutions."""
    graph = Graph()
    add = graph.add

    def conv(x: str, inputs: int, outputs: int, size: int, stride: int) -> str:
        weights = graph.weight(outputs, inputs, size, size), graph.weight(outputs)
        return add("Conv", x, *weights, strides=[stride] * 2, pads=[size // 2] * 4)

    x, width = add("Relu", conv("x", 3, 64, 7, 2)), 64
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for wider in (64, 64, 128, 128, 256, 256, 512, 512):
        y = conv(add("Relu", conv(x, width, wider, 3, wider // width)), wider, wider, 3, 1)
        skip = x if wider == width else conv(x, width, wider, 1, 2)
        x, width = add("Relu", add("Add", y, skip)), wider
    x = add("Flatten", add("GlobalAveragePool", x))
    add("Gemm", x, graph.weight(512, 1000), graph.weight(1000))

    class Samples:
        feeds = iter([{"x": image}])

        def get_next(self) -> dict[str, Array] | None:
            return next(self.feeds, None)

    model = graph.model(list(image.shape))
    quantize_static(model, path, Samples(), per_channel=True, activation_type=QuantType.QUInt8)
    return path


def llama_cpp(config: dict[str, int], folder: Path, threads: int, tokens: int) -> Timer:
    """llama.cpp's own timing of one decoded token in Q8_0."""
    program, path = folder / "llama/bin/llama-bench", folder / "llama.gguf"
    if not program.exists():
        where = ["-p", str(folder.resolve() / "llama"), "-c", "conda-forge"]
        subprocess.run(["micromamba", "create", "-qy", *where, "llama.cpp"], check=True)
    width, inner = config["hidden_size"], config["intermediate_size"]
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    file, q8 = gguf.GGUFWriter(path, "llama"), gguf.GGMLQuantizationType.Q8_0
    file.add_block_count(config["num_hidden_layers"])
    file.add_context_length(config["max_position_embeddings"])
    file.add_embedding_length(width)
    file.add_feed_forward_length(inner)
    file.add_head_count(heads)
    file.add_head_count_kv(shared_heads)
    file.add_layer_norm_rms_eps(1e-5)
    file.add_vocab_size(config["vocab_size"])
    file.add_tokenizer_model("none")
    narrow = width // heads * shared_heads
    shapes = {"attn_q": (width, width), "attn_k": (narrow, width), "attn_v": (narrow, width)}
    shapes |= {"attn_output": (width, width), "ffn_down": (width, inner)}
    shapes |= {"ffn_gate": (inner, width), "ffn_up": (inner, width)}
    blocks = [f"blk.{layer}" for layer in range(config["num_hidden_layers"])]
    matrices = {f"{block}.{name}": shape for block in blocks for name, shape in shapes.items()}
    for name, shape in {"token_embd": (config["vocab_size"], width), **matrices}.items():
        file.add_tensor(f"{name}.weight", gguf.quantize(noise(*shape), q8), raw_dtype=q8)
    for name in ["output", *(f"{block}.{part}" for block in blocks for part in ("attn", "ffn"))]:
        file.add_tensor(f"{name}_norm.weight", np.ones(width, np.float32))
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()

    def turn(_seconds: float) -> float:
        options = ["-p", "0", "-n", str(tokens), "-t", str(threads), "-r", "3", "-o", "json"]
        run = subprocess.run([program, "-m", path, *options], check=True, capture_output=True)
        return 1 / float(np.median(json.loads(run.stdout)[0]["samples_ts"]))

    return turn
