"""The races, by suite."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from . import onnx_models as peer
from .timing import Race, Worker

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_SIZES = [(1, 16), (1, 128), (32, 64)]
LINEAR_SHAPES = [
    (1, 768, 3072),
    (1, 4096, 4096),
    (16, 768, 3072),
    (128, 384, 1536),
    (128, 768, 3072),
    (512, 1024, 1024),
]
COLD_BYTES = 128 << 20
"""Weights that take turns are cold once they add up to this."""


@dataclass
class Setting:
    """What every suite needs."""

    worker: Worker
    threads: int
    folder: Path
    seed: int
    large_gpu_shapes: bool


def hub_folder(model: str) -> Path:
    paths = [hf_hub_download(model, file) for file in ("config.json", "model.safetensors")]
    return Path(paths[0]).parent


def linear_race(setting: Setting, shape: tuple[int, int, int], cold: bool = False) -> Race:
    rows, depth, columns = shape
    copies = -(-COLD_BYTES // (depth * columns)) if cold else 1
    x, file = peer.activations(rows, depth, setting.folder)
    feed = {f"x{copy}": x for copy in range(copies)}
    dynamic = peer.dynamic_int8(
        peer.linear_layers(shape, copies, False), setting.folder / "linear.onnx"
    )
    blocks = peer.linear_layers(shape, copies, True).SerializeToString()
    return Race(
        f"{rows}x{depth}x{columns}" + (", cold" if cold else ""),
        setting.worker.timer(
            "cpu", "int8", "linear", shape=shape, copies=copies, calls=copies, input=file
        ),
        {
            "ORT dynamic": peer.bound(dynamic, setting.threads, feed, copies),
            "ORT blocks": peer.bound(blocks, setting.threads, feed, copies),
        },
    )


def linear(setting: Setting) -> Iterator[Race]:
    """`Linear::forward`, rows x inputs x outputs, against ONNX Runtime's best int8."""
    for shape in LINEAR_SHAPES:
        yield linear_race(setting, shape)
    rng = np.random.default_rng(setting.seed)
    for _ in range(6):
        rows, depth, columns = (int(2**power) for power in rng.uniform([0, 6, 6], [10, 12, 12]))
        yield linear_race(setting, (rows, depth, columns))
    for shape in [(1, 4096, 4096), (16, 768, 3072), (128, 768, 3072)]:
        yield linear_race(setting, shape, cold=True)


def minilm(setting: Setting) -> Iterator[Race]:
    """MiniLM, batch x tokens, against ONNX Runtime's int8."""
    models = {
        "ORT dynamic": peer.dynamic_int8(peer.minilm(), setting.folder / "minilm.onnx"),
        "ORT published": peer.minilm("model_quantized.onnx"),
    }
    for (batch, tokens), task in product(MINILM_SIZES, ["bert", "encoder"]):
        feed = peer.bert_inputs(np.random.default_rng(0).integers(1000, 28000, (batch, tokens)))
        yield Race(
            f"{'MiniLM' if task == 'bert' else 'TransformerEncoder'} {batch}x{tokens}",
            setting.worker.timer(
                "cpu", "int8", task, folder=hub_folder(MINILM), shape=(batch, tokens)
            ),
            {name: peer.bound(path, setting.threads, feed) for name, path in models.items()},
        )


def minilm_flex(setting: Setting) -> Iterator[Race]:
    """MiniLM, batch x tokens, against the same model in f32 on burn-flex."""
    for batch, tokens in MINILM_SIZES:
        ours, theirs = (
            setting.worker.timer(
                backend, precision, "bert", folder=hub_folder(MINILM), shape=(batch, tokens)
            )
            for backend, precision in [("cpu", "int8"), ("flex", "f32")]
        )
        yield Race(f"MiniLM {batch}x{tokens}", ours, {"burn-flex f32": theirs})


def against_flex(setting: Setting, name: str, precision: str, **fields: object) -> Race:
    ours, theirs = (
        setting.worker.timer(it, precision, "tensor", **fields) for it in ("cpu", "flex")
    )
    return Race(name, ours, {"burn-flex": theirs})


def tensor_ops(setting: Setting) -> Iterator[Race]:
    """Ops on square tensors in burn's Q8S, against burn-flex."""
    ops = ["quantize", "dequantize", "transposed_dequantize", "add"]
    for size, block, op in product([2048, 64], [None, 32], ops):
        name = f"{op.replace('_', ' ')}, {size}, " + (
            f"blocks of {block}" if block else "one scale"
        )
        yield against_flex(setting, name, "int8", op=op, size=size, block=block)


def float_ops(setting: Setting) -> Iterator[Race]:
    """Ops on square f32 tensors through `Cpu`, against burn-flex."""
    for size, op in product([1024, 64], ["add", "matmul", "exp", "gelu", "softmax", "sum"]):
        yield against_flex(setting, f"{op}, {size}", "f32", op=op, size=size)


def gpu_linear(setting: Setting) -> Iterator[Race]:
    """`Linear::forward` on the GPU, against burn-wgpu. Each sample is 20 calls and one wait."""
    large = [(1, 8192, 8192), (1, 8192, 16384), (128, 4096, 4096), (2048, 4096, 4096)]
    small = [(1, 4096, 4096), (16, 768, 3072), (128, 768, 3072), (512, 1024, 1024)]
    for shape in small + (large if setting.large_gpu_shapes else []):
        file = peer.activations(shape[0], shape[1], setting.folder)[1]
        ours, f32, q8s = (
            setting.worker.timer(
                backend, precision, "linear", shape=shape, copies=1, calls=20, input=file
            )
            for backend, precision in [("gpu", "int8"), ("wgpu", "f32"), ("wgpu", "q8s")]
        )
        for name, theirs in {"burn-wgpu f32": f32, "burn-wgpu Q8S": q8s}.items():
            yield Race("x".join(map(str, shape)), ours, {name: theirs}, is_last_use=theirs is q8s)


SUITES: dict[str, Callable[[Setting], Iterator[Race]]] = {
    suite.__name__: suite
    for suite in [minilm, minilm_flex, linear, tensor_ops, float_ops, gpu_linear]
}
