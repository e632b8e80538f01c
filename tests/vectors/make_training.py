"""Write training.json: gradients and optimizer steps through PyTorch's fake-quantize ops.

Needs torch.
"""

import json
from pathlib import Path

import torch
from torch import Tensor


def flat(tensor: Tensor | None) -> list[float]:
    assert tensor is not None
    return list(tensor.detach().flatten().tolist())


def learned_scales(x: Tensor, upstream: Tensor) -> dict[str, list[float]]:
    """Affine codes with a scale for each row, narrow enough to clip."""
    x = x.clone().requires_grad_()
    scales = torch.tensor([0.004, 0.007, 0.011, 0.05], requires_grad=True)
    zero_points = torch.tensor([-60.0, 0.0, 100.0, 5.0])
    y = torch._fake_quantize_learnable_per_channel_affine(x, scales, zero_points, 0, -128, 127, 1.0)
    (y * upstream).sum().backward()
    return {
        "scales": flat(scales),
        "zero_points": flat(zero_points),
        "x_gradient": flat(x.grad),
        "scale_gradient": flat(scales.grad),
    }


def descent(x: Tensor, weight: Tensor, learn: bool) -> list[float]:
    """A 4-bit [in, out] weight after four steps of SGD, and then its rounded form."""
    weight = weight.clone().requires_grad_()
    first, log_factor = weight.detach().abs().amax(0) / 7, torch.zeros(3, requires_grad=True)

    def rounded() -> Tensor:
        scales = first * log_factor.exp() if learn else weight.detach().abs().amax(0) / 7
        zeros = torch.zeros(3)
        return torch._fake_quantize_learnable_per_channel_affine(weight, scales, zeros, 1, -7, 7)

    optimizer = torch.optim.SGD([weight, log_factor], lr=0.1)
    for _ in range(4):
        optimizer.zero_grad()
        (x @ rounded() - 1).square().mean().backward()
        optimizer.step()
    return flat(weight) + flat(rounded())


def moving_range(x: Tensor) -> list[float]:
    """The range after each row has been one batch."""
    observer = torch.ao.quantization.MovingAverageMinMaxObserver(averaging_constant=0.25)
    for row in x:
        observer(row)
    return flat(observer.min_val) + flat(observer.max_val)


def main() -> None:
    torch.manual_seed(0)
    x, upstream, weight = torch.randn(4, 6), torch.randn(4, 6), torch.randn(6, 3)
    vectors = {
        "x": flat(x),
        "upstream": flat(upstream),
        "weight": flat(weight),
        "trained": descent(x, weight, learn=False),
        "learned": descent(x, weight, learn=True),
        "range": moving_range(x),
        **learned_scales(x, upstream),
    }
    Path(__file__).with_name("training.json").write_text(json.dumps(vectors) + "\n", "utf-8")


if __name__ == "__main__":
    main()
