"""Handwritten digits on clients that differ by a rotation, or by the digits that they see."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from fedadmm.arrays import Ints
from fedadmm.errors import Notes
from fedadmm.options.declare import settings
from fedadmm.options.studies import DigitsOptions
from fedadmm.studies.results import Row
from fedadmm.studies.runner import Study, quietly

CLIENTS, TURNS, DIGITS, PIXELS, HIDDEN = 20, 4, 10, 64, 32
SKEW = 0.3
"""Each digit's images are shared among the clients by a Dirichlet draw with this parameter."""
INVERSE_RIDGES = (1.0, 10.0, 100.0)
NETWORK_LAM, LEARNING_RATE = 0.01, 0.5


class Clients:
    """One draw: who holds each image, how it is turned, and which third is held out."""

    def __init__(self, split: str, seed: int, side: int = 8) -> None:
        from sklearn.datasets import load_digits

        digits, rng = load_digits(), np.random.default_rng(seed)
        images, self.y = digits.images / 16, digits.target
        self.client = rng.permutation(len(images)) % CLIENTS
        self.group = np.arange(CLIENTS) % TURNS
        if split == "rotations":
            turns = self.group[self.client]
            images = np.array([np.rot90(one, k) for one, k in zip(images, turns, strict=True)])
        else:
            shares = rng.dirichlet(np.full(CLIENTS, SKEW), DIGITS)
            self.client = np.array([rng.choice(CLIENTS, p=shares[digit]) for digit in self.y])
        coarse = images.reshape(-1, side, 8 // side, side, 8 // side).mean(axis=(2, 4))
        self.x = coarse.reshape(len(images), -1)
        self.held_out = rng.permutation(len(images)) % 3 == 0

    def fused_accuracy(self, fusion: Any, device_of: Ints, group_of: Ints) -> float:
        """Fit with each client's rows on the device that `device_of` names, and with edges between
        the devices of a group.
        """
        device, train, test = device_of[self.client], ~self.held_out, self.held_out
        same = group_of[:, None] == group_of
        graph = {u: np.flatnonzero(row).tolist() for u, row in enumerate(np.triu(same, 1))}
        edges = graph if any(graph.values()) else None
        quietly(fusion, self.x[train], self.y[train], devices=device[train], graph=edges)
        return float(np.mean(fusion.predict(self.x[test], devices=device[test]) == self.y[test]))

    def pooled_accuracy(self, device_of: Ints, inverse_ridge: float) -> float:
        """Of scikit-learn's multinomial regression, fitted to each device's rows alone."""
        from sklearn.dummy import DummyClassifier
        from sklearn.linear_model import LogisticRegression

        device, right = device_of[self.client], 0
        for u in np.intersect1d(device[self.held_out], device[~self.held_out]):
            train, test = (device == u) & ~self.held_out, (device == u) & self.held_out
            model = LogisticRegression(C=inverse_ridge, max_iter=1000)
            model = model if np.ptp(self.y[train]) else DummyClassifier()
            guesses = model.fit(self.x[train], self.y[train]).predict(self.x[test])
            right += int((guesses == self.y[test]).sum())
        return right / int(self.held_out.sum())


class Digits(Study):
    """scikit-learn's digits on 20 clients: multinomial regression, and a small neural network."""

    name, title = "digits", "Handwritten digits on unlike clients"
    group, keys = DigitsOptions, ("split", "model", "method")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 1, "rounds": 20, "split": ("rotations",)},
        "quick": {"replicates": 1},
        "published": {"replicates": 10},
    }

    def __init__(self, options: DigitsOptions, notes: Notes) -> None:
        self.options, self.settings = options, settings(options)
        self.cells = [{"split": split} for split in options.split]
        self.networks = find_spec("torch") is not None
        self.identity = self.settings | {"input": "with networks" * self.networks}
        self.about = [
            f"scikit-learn's 1,797 digits of 8×8 pixels are dealt to {CLIENTS} clients, and a "
            "third are held out. Under rotations, each client's images are turned by 0, 1, 2 or 3 "
            f"right angles. Under skew, each digit is shared out by a Dirichlet({SKEW}) draw.",
            f"The multinomial models see each image as {options.side}×{options.side} pixels, and "
            "the networks see all 64. Multinomial fusion has default flags and a complete graph. "
            "Its rivals are scikit-learn's, at the best of three ridges in hindsight. The network "
            f"has {HIDDEN} hidden units, and takes {options.rounds:,} rounds of sgd. It is fused "
            f"at λ = {NETWORK_LAM}: under rotations within the clusters that multinomial fusion "
            "found, and under skew on the complete graph, with its last layer free.",
        ]
        if not self.networks:
            notes.warn("PyTorch is not installed, so no network is fitted. Install fedadmm[torch].")

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        from fedadmm.estimators.methods import NetworkFusion

        clients = Clients(cell["split"], seed, int(self.options.side))
        rotated = cell["split"] == "rotations"
        each, together = np.arange(CLIENTS), np.zeros(CLIENTS, dtype=np.int64)
        pooled = {"local": each, "one for all": together}
        pooled |= {"one for each rotation": clients.group} if rotated else {}
        for method, device_of in pooled.items():
            best = max(clients.pooled_accuracy(device_of, c) for c in INVERSE_RIDGES)
            yield {"model": "multinomial", "method": method, "accuracy": best}
        fusion = NetworkFusion(model="multinomial", seed=seed)
        row: Row = {"accuracy": clients.fused_accuracy(fusion, each, together)}
        found = fusion.clusters_[np.argsort(fusion.devices_)]
        row["clusters"] = len(set(found))
        if rotated:
            row["adjusted_rand"] = fusion.recovery(dict(enumerate(clients.group)))["adjusted_rand"]
        yield {"model": "multinomial", "method": "fusion"} | row
        if not self.networks:
            return
        clients = Clients(cell["split"], seed)
        steps: Row = {"seed": seed, "rounds": self.options.rounds}
        for method, device_of in pooled.items():  # a pooled network sees as many rows a round
            batch = 10 * int(np.bincount(device_of)[0])
            alone = NetworkFusion(model=_network(seed), lam=0, batch_size=batch, **steps)
            accuracy = clients.fused_accuracy(alone, device_of, np.unique(device_of))
            yield {"model": "network", "method": method, "accuracy": accuracy}
        network = _network(seed, free=() if rotated else ("2",))
        fusion = NetworkFusion(model=network, lam=NETWORK_LAM, **steps)
        accuracy = clients.fused_accuracy(fusion, each, found if rotated else together)
        yield {"model": "network", "method": "fusion", "accuracy": accuracy}


def _network(seed: int, free: tuple[str, ...] = ()) -> Any:
    import torch
    from torch import nn

    from fedadmm.model.neural import TorchRisk

    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, DIGITS))
    return TorchRisk(module, nn.CrossEntropyLoss(), learning_rate=LEARNING_RATE, free=free)
