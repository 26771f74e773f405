"""Epochs of training and evaluation, which can be saved and taken up again at any batch."""

import math
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from tqdm import tqdm

from bmc.draws import generator
from bmc.errors import BmcError
from bmc.training.feeds import Batch, Feed
from bmc.training.learner import Learner
from bmc.training.recipe import Recipe
from bmc.training.team import Team


@dataclass
class Progress:
    epochs: list[dict[str, float]] = field(default_factory=list)
    """The finished ones."""
    trained: int = 0
    """Batches done in this epoch, with the sum of their losses."""
    loss: torch.Tensor = field(default_factory=lambda: torch.zeros(()))
    evaluated: int = 0
    """Batches done in this evaluation, with their count of right answers."""
    correct: torch.Tensor = field(default_factory=lambda: torch.zeros((), dtype=torch.int64))


class Loop:
    def __init__(
        self,
        learner: Learner,
        recipe: Recipe,
        team: Team,
        progress: Progress,
        save: Callable[[], None],
        save_seconds: float,
    ) -> None:
        self._learner, self._recipe, self._team = learner, recipe, team
        self._save, self._save_seconds, self._saved_at = save, save_seconds, -math.inf
        self._progress = progress
        progress.loss = progress.loss.to(team.device)
        progress.correct = progress.correct.to(team.device)

    def train(self, training: Feed, validation: Feed) -> None:
        progress, total = self._progress, self._recipe.epochs
        self._save_if_due()
        for epoch in range(len(progress.epochs), total):
            loss = self._train_epoch(training, epoch)
            accuracy = self.accuracy(validation, "validating")
            progress.epochs.append({"loss": loss, "validation_accuracy": accuracy})
            progress.trained = 0
            progress.loss.zero_()
            if self._team.leads:
                line = f"epoch {epoch + 1}/{total}: loss {loss:.4f}"
                print(f"{line}, validation accuracy {accuracy:.2%}", flush=True)

    def accuracy(self, feed: Feed, title: str) -> float:
        progress, count, size = self._progress, len(feed.images), feed.evaluation_batch
        self._learner.network.eval()
        self._team.share_buffers(self._learner.network)
        batches = np.split(np.arange(count), range(size, count, size))
        for batch in self._shares(feed, batches, progress.evaluated, None, title):
            progress.correct += self._learner.count_correct(*batch)
            progress.evaluated += 1
            self._save_if_due()
        accuracy = progress.correct.item() / count
        progress.evaluated = 0
        progress.correct.zero_()
        return accuracy

    def _train_epoch(self, feed: Feed, epoch: int) -> float:
        progress, recipe = self._progress, self._recipe
        steps = len(feed.images) // recipe.batch_size
        order = generator(recipe.seed, f"epoch {epoch}", "order").permutation(len(feed.images))
        batches = np.split(order[: steps * recipe.batch_size], steps)
        self._learner.network.train()
        title = f"epoch {epoch + 1}/{recipe.epochs}"
        for batch in self._shares(feed, batches, progress.trained, epoch, title):
            step = epoch * steps + progress.trained
            if recipe.dropout:
                # Seeded by the step, so that resuming needs no generator's state.
                random = generator(recipe.seed, f"step {step} of {self._team.rank}", "dropout")
                torch.manual_seed(int(random.integers(2**32)))
            rate = recipe.rate_at(step / (recipe.epochs * steps))
            progress.loss += self._learner.learn(*batch, rate)
            progress.trained += 1
            self._save_if_due()
        loss = progress.loss.item() / steps
        if not math.isfinite(loss):
            raise BmcError(
                f"The loss became {loss} in epoch {epoch + 1}. "
                "Start again with a lower learning_rate and overwrite=true."
            )
        return loss

    def _shares(
        self, feed: Feed, batches: list[np.ndarray], done: int, epoch: int | None, title: str
    ) -> Iterable[Batch]:
        """This process's part of each batch that is still to do."""
        shares = [batch[self._team.rank :: self._team.size] for batch in batches[done:]]
        return tqdm(
            feed.batches(shares, epoch),
            title,
            total=len(batches),
            initial=done,
            unit="batch",
            leave=False,
            disable=not (self._team.leads and sys.stderr.isatty()),
        )

    def _save_if_due(self) -> None:
        if self._team.leads and time.monotonic() - self._saved_at >= self._save_seconds:
            self._save()
            self._saved_at = time.monotonic()
