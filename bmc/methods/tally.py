"""Running statistics over an image's passes, so that memory does not grow with their number."""

import math

import torch
from torch import Tensor

Rows = slice | Tensor


class Tally:
    """Per image and class. It stays on its device and never waits for it."""

    def __init__(self, images: int, classes: int, device: torch.device) -> None:
        self.passes = torch.zeros(images, 1, dtype=torch.float64, device=device)
        # float64, because σ is the small difference of two sums.
        sums = torch.zeros(3, images, classes, dtype=torch.float64, device=device)
        self.total, self.squares, self.votes = sums
        self.log_total = torch.full((images, classes), -math.inf, device=device)

    @classmethod
    def of(cls, log_probs: Tensor) -> "Tally":
        """Of all passes at once: [images, passes, classes]."""
        tally = cls(len(log_probs), log_probs.shape[2], log_probs.device)
        tally.add(log_probs)
        return tally

    def add(self, log_probs: Tensor, rows: Rows = slice(None)) -> None:
        """`log_probs` is [rows, passes, classes]."""
        probs, top = log_probs.exp().double(), log_probs.argmax(2)
        self.passes[rows] += log_probs.shape[1]
        self.total[rows] += probs.sum(1)
        self.squares[rows] += probs.square_().sum(1)
        self.votes[rows] = self.votes[rows].scatter_add(1, top, torch.ones_like(top).double())
        self.log_total[rows] = torch.logaddexp(self.log_total[rows], log_probs.logsumexp(1))

    def most_voted(self) -> Tensor:
        """A tie goes to the higher mean probability."""
        return (self.votes + self.total / (2 * self.passes)).argmax(1)

    def summary(self, label: Tensor | None = None) -> dict[str, Tensor]:
        """The outputs that every method gives, for these classes or else the most probable."""
        label = self.log_total.argmax(1) if label is None else label

        def of_label(values: Tensor) -> Tensor:
            return values.gather(1, label[:, None])[:, 0]

        mu = of_label(self.total / self.passes)
        variance = of_label(self.squares / self.passes) - mu**2
        return {
            "label": label,
            "log_probs": (self.log_total - self.passes.log()).float().clamp(max=0),
            "mu": mu.float(),
            "sigma": variance.clamp(min=0).sqrt().float(),
            "votes": of_label(self.votes).long(),
            "passes": self.passes[:, 0].long(),
        }
