"""The optimiser, masked loss and resumable loop that train every network."""

import math
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import nn

MUON_LEARNING_RATE, ADAM_LEARNING_RATE = 0.02, 0.003
WARMUP_STEPS = 100
CHECKPOINT_COUNT = 10


class Muon:
    """Momentum with an orthogonalised update (Jordan et al. 2024).

    PyTorch's implementation works only in bfloat16, which on most CPUs costs as much as the rest of a step.
    """

    MOMENTUM = 0.95
    NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.7750, 2.0315

    def __init__(self, weights: Sequence[torch.Tensor], weight_decay: float) -> None:
        self._weights, self._weight_decay = weights, weight_decay
        self.velocities = [torch.zeros_like(weight) for weight in weights]

    def update_weights(self, learning_rate: float) -> None:
        a, b, c = self.NEWTON_SCHULZ_COEFFICIENTS
        for weight, velocity in zip(self._weights, self.velocities, strict=True):
            velocity.lerp_(weight.grad, 1 - self.MOMENTUM)
            x = weight.grad.lerp(velocity, self.MOMENTUM).flatten(1)
            x = x / (x.norm() + 1e-7)
            for _ in range(4):
                gram = x @ x.T
                x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
            weight.data.mul_(1 - learning_rate * self._weight_decay)
            weight.data.sub_(x.reshape(weight.shape), alpha=learning_rate)


def compute_masked_means(
    loss_function: Callable[..., torch.Tensor], outputs: torch.Tensor, targets: torch.Tensor, **options: float
) -> torch.Tensor:
    """Return each column's mean loss over the `targets` that are not NaN."""
    is_known = ~targets.isnan()
    losses = loss_function(outputs, targets.nan_to_num(), reduction="none", **options)
    return (losses * is_known).sum(0) / is_known.sum(0).clamp(min=1)


def train_network(
    network: nn.Sequential,
    compute_loss: Callable[[int], torch.Tensor],
    step_count: int,
    weight_decay: float,
    describe_progress: Callable[[], str],
    checkpoint_path: Path | None = None,
) -> None:
    """Train with Muon for the hidden weights and AdamW for the others, under a linear decay to zero.

    `compute_loss` takes the step's index. An interrupted run of the same length resumes from
    `checkpoint_path`, which is deleted at the end.
    """
    hidden = [parameter for parameter in network[:-1].parameters() if parameter.ndim > 1]
    others = [
        parameter for parameter in network.parameters() if all(parameter is not each for each in hidden)
    ]
    muon, adam = Muon(hidden, weight_decay), torch.optim.AdamW(others, weight_decay=0.01, fused=True)
    first_step = 0
    if checkpoint_path and checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, hidden[0].device)
        if checkpoint["step_count"] == step_count:
            network.load_state_dict(checkpoint["network"])
            adam.load_state_dict(checkpoint["adam"])
            first_step, muon.velocities = checkpoint["next_step"], checkpoint["velocities"]
            torch.manual_seed(checkpoint["seed"])
    for step in range(first_step, step_count):
        network.train().zero_grad()
        loss = compute_loss(step)
        loss.backward()
        schedule = min((step + 1) / WARMUP_STEPS, 1 - step / step_count)
        adam.param_groups[0]["lr"] = ADAM_LEARNING_RATE * schedule
        adam.step()
        muon.update_weights(MUON_LEARNING_RATE * schedule)
        if (step_count - 1 - step) % math.ceil(step_count / CHECKPOINT_COUNT):
            continue
        network.eval()
        with torch.no_grad():
            description = describe_progress()
        print(f"step {step + 1} of {step_count}: loss {loss.item():.4f}; {description}", file=sys.stderr)
        if checkpoint_path:
            seed = int(torch.randint(2**31, ()))
            torch.manual_seed(seed)  # so that a resumed run draws the same batches
            state = {
                "network": network.state_dict(),
                "adam": adam.state_dict(),
                "velocities": muon.velocities,
            }
            progress = {"next_step": step + 1, "step_count": step_count, "seed": seed}
            torch.save(state | progress, checkpoint_path.with_suffix(".tmp"))
            checkpoint_path.with_suffix(".tmp").replace(checkpoint_path)
    if checkpoint_path:
        checkpoint_path.unlink(missing_ok=True)
