"""Write minilm.json: ONNX Runtime's f32 embeddings of a few lines, by all-MiniLM-L6-v2."""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Must be set before the import below.

import numpy as np
import onnxruntime as ort
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

MODEL = "Xenova/all-MiniLM-L6-v2"
LINES = [
    "Hello",
    "The lighthouse keeper counted the ships as they passed.",
    "The lighthouse keeper counted all the ships as they passed.",
    "Naïve Bayes in 東京: ≈ 97.5% accurate?! "
    + "Rivers flow down to the sea, and rain fills them again. " * 15,
]


def main() -> None:
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    tokenizer.truncation = None
    encoder = tokenizer.compile()
    model = ort.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    embeddings = []
    for line in LINES:
        ids = np.array([list(encoder.encode(line).ids)], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": ids * 0 + 1, "token_type_ids": ids * 0}
        embeddings.append([round(float(x), 5) for x in model.run(None, feed)[0][0].mean(axis=0)])
    vectors = json.dumps({"lines": LINES, "embeddings": embeddings})
    Path(__file__).with_name("minilm.json").write_text(vectors + "\n", "utf-8")


if __name__ == "__main__":
    main()
