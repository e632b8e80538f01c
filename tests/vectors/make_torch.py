"""Write torch.json: f32 results of transformers and timm on the real models.

Needs torch, transformers, timm and pillow.
"""

import json
import math
from pathlib import Path

import timm
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoTokenizer

HERE = Path(__file__).parent
SAMPLE = HERE.parents[1] / "crates/cli/src/sample.txt"
PROMPT = "The old bridge over the river was built"
WINDOW = 256


def language_model(name: str) -> dict[str, object]:
    """Its perplexity on the sample text, in the command's windows, and a greedy continuation."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = torch.tensor(tokenizer.encode(SAMPLE.read_text("utf-8")))
    surprise = 0.0
    for start in range(0, len(tokens) - 1, WINDOW):
        window = tokens[start : start + WINDOW + 1]
        logits = model(window[None, :-1]).logits[0]
        surprise += float(torch.nn.functional.cross_entropy(logits, window[1:], reduction="sum"))
    prompt = tokenizer(PROMPT, return_tensors="pt")
    generated = model.generate(**prompt, max_new_tokens=24, do_sample=False)[0]
    return {
        "model": name,
        "perplexity": math.exp(surprise / (len(tokens) - 1)),
        "prompt": PROMPT,
        "text": tokenizer.decode(generated),
    }


def classifier() -> list[dict[str, object]]:
    """The five likeliest classes of each photograph."""
    model = timm.create_model("resnet18.a1_in1k", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model=model))
    results = []
    for path in sorted((HERE / "photos").iterdir()):
        top = model(prepare(Image.open(path).convert("RGB"))[None])[0].softmax(0).topk(5)
        results.append({"classes": top.indices.tolist(), "probabilities": top.values.tolist()})
    return results


def main() -> None:
    names = ["distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"]
    with torch.no_grad():
        results = {"language": [language_model(name) for name in names], "photos": classifier()}
    (HERE / "torch.json").write_text(json.dumps(results, indent=1) + "\n", "utf-8")


if __name__ == "__main__":
    main()
