"""The races, by suite."""

import json
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download

from . import onnx_models as peer
from . import whole_models
from .timing import Race, Timer, Worker, timer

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
CONVOLUTIONS = {
    "64x56": {"channels": 64, "side": 56, "groups": 1},
    "512x7": {"channels": 512, "side": 7, "groups": 1},
    "128x28, 4 groups": {"channels": 128, "side": 28, "groups": 4},
    "144x56, depthwise": {"channels": 144, "side": 56, "groups": 144},
}
COLD_BYTES = 128 << 20
"""Weights that take turns are cold once they add up to this."""


@dataclass
class Setting:
    """What every suite needs."""

    worker: Worker
    threads: int
    target: Path
    """Cargo's folder."""
    seed: int
    large_gpu_shapes: bool

    @property
    def folder(self) -> Path:
        """Where the peers keep their files."""
        return self.target / "peers"

    def least_seconds(self, products: int, cold_bytes: int) -> float:
        """For these int8 products, and for reading these bytes from main memory."""
        multiply = self.worker.timer("cpu", "int8", "peak")
        read = self.worker.timer("cpu", "int8", "bandwidth", bytes=COLD_BYTES)
        per_product, per_byte = (min(turn(0.03) for _ in range(3)) for turn in (multiply, read))
        return max(products * per_product, cold_bytes * per_byte)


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
        setting.least_seconds(rows * depth * columns, depth * columns if cold else 0),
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
        fused = fused_encoder(setting, [batch, tokens, 384], 6)
        yield Race(
            f"{'MiniLM' if task == 'bert' else 'TransformerEncoder'} {batch}x{tokens}",
            setting.worker.timer(
                "cpu", "int8", task, folder=hub_folder(MINILM), shape=(batch, tokens)
            ),
            {name: peer.bound(path, setting.threads, feed) for name, path in models.items()}
            | fused,
            setting.least_seconds(batch * tokens * 6 * 12 * 384**2, 0),
        )


def fused_encoder(setting: Setting, shape: list[int], layers: int) -> dict[str, Timer]:
    path = peer.dynamic_int8(
        whole_models.fused_encoder(shape, layers), setting.folder / "fused.onnx"
    )
    return {"ORT fused": peer.bound(path, setting.threads, {"x": whole_models.noise(*shape)})}


def models(setting: Setting) -> Iterator[Race]:
    """Larger models, and the time from a saved MiniLM to its first result."""
    ours = partial(setting.worker.timer, "cpu", "int8")
    yield Race(
        "bert-base 1x128",
        ours("bert", folder=hub_folder("google-bert/bert-base-uncased"), shape=(1, 128)),
        fused_encoder(setting, [1, 128, 768], 12),
        setting.least_seconds(128 * 12 * 12 * 768**2, 0),
    )
    image = whole_models.noise(1, 3, 224, 224)
    resnet = whole_models.resnet18(image, setting.folder / "resnet.onnx")
    yield Race(
        "ResNet-18, one image",
        ours("resnet", folder=hub_folder("timm/resnet18.a1_in1k")),
        {"ORT static": peer.bound(resnet, setting.threads, {"x": image})},
        setting.least_seconds(1_814_073_344, 0),
    )
    saved, feed = peer.minilm("model_quantized.onnx"), peer.bert_inputs(np.ones((1, 16), np.int64))
    yield Race(
        "MiniLM, load and run",
        ours("load", folder=hub_folder(MINILM), file=setting.folder / "minilm.safetensors"),
        {"ORT published": timer(lambda: peer.load(saved, setting.threads).run(None, feed))},
    )


def decode(setting: Setting) -> Iterator[Race]:
    """One token of SmolLM2-135M, in a run of 64."""
    folder = hub_folder("HuggingFaceTB/SmolLM2-135M-Instruct")
    config = json.loads((folder / "config.json").read_text("utf-8"))
    yield Race(
        "SmolLM2, one token",
        setting.worker.timer("cpu", "int8", "decode", folder=folder, tokens=64),
        {"llama.cpp Q8_0": whole_models.llama_cpp(config, setting.folder, setting.threads, 64)},
        # The checkpoint has two bytes for each weight.
        setting.least_seconds(0, (folder / "model.safetensors").stat().st_size // 2),
    )


def callers(setting: Setting) -> Iterator[Race]:
    """One pass of a MiniLM that several threads share, against a pass with one caller."""
    for tokens, count in product([16, 128], [2, 8]):
        many, one = (
            setting.worker.timer(
                "cpu", "int8", "callers", folder=hub_folder(MINILM), tokens=tokens, callers=it
            )
            for it in (count, 1)
        )
        yield Race(f"MiniLM 1x{tokens}, {count} callers", many, {"one caller": one})


def training(setting: Setting) -> Iterator[Race]:
    """An Adam step on four square layers, rows x width, against the same step in float."""
    for shape, adaptive in product([(32, 128), (64, 1024), (512, 512)], [False, True]):
        ours, plain = (
            setting.worker.timer("cpu", precision, "train", shape=shape, adaptive=adaptive)
            for precision in ("int8", "f32")
        )
        name = f"Step {shape[0]}x{shape[1]}" + (", scales and ranges adapt" if adaptive else "")
        yield Race(name, ours, {"float": plain})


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


def conv(setting: Setting) -> Iterator[Race]:
    """A 3x3 `Conv2d::forward`, channels x side, against the same layer in f32 on burn-flex."""
    for name, fields in CONVOLUTIONS.items():
        ours, theirs = (
            setting.worker.timer(backend, precision, "conv", **fields)
            for backend, precision in [("cpu", "int8"), ("flex", "f32")]
        )
        yield Race(name, ours, {"burn-flex f32": theirs})


def burn22(setting: Setting) -> Iterator[Race]:
    """qtensor-nn's layers on burn 0.22, against the same layers on `Cpu`."""
    build = ["cargo", "build", "--release", "--manifest-path=nn/Cargo.toml", "--example=nn-worker"]
    subprocess.run([*build, "--target-dir", setting.target], check=True)
    worker = Worker(setting.target / "release/examples/nn-worker", setting.threads)

    def race(name: str, task: str, **fields: object) -> Race:
        ours, theirs = (it.timer("cpu", "int8", task, **fields) for it in (worker, setting.worker))
        return Race(name, ours, {"burn 0.21": theirs})

    for shape in LINEAR_SHAPES:
        file = peer.activations(shape[0], shape[1], setting.folder)[1]
        name = "Linear " + "x".join(map(str, shape))
        yield race(name, "linear", shape=shape, copies=1, calls=1, input=file)
    for tokens in (16, 2048):
        yield race(f"Embedding, {tokens} tokens", "embedding", shape=(tokens, 30522, 384))
    for name, fields in CONVOLUTIONS.items():
        yield race(f"Conv2d {name}", "conv", **fields)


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
    for suite in [
        minilm,
        models,
        decode,
        minilm_flex,
        callers,
        linear,
        conv,
        burn22,
        tensor_ops,
        float_ops,
        training,
        gpu_linear,
    ]
}
