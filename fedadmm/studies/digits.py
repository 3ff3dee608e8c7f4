"""Handwritten digits on clients that differ by a rotation, or by the digits that they see."""

from collections.abc import Iterator
from dataclasses import replace
from importlib.util import find_spec
from typing import Any, ClassVar

import numpy as np

from fedadmm.arrays import Floats, Ints
from fedadmm.errors import Notes
from fedadmm.inference.recovery import cluster_recovery
from fedadmm.model.graph import Graph
from fedadmm.model.neural import TorchRisk
from fedadmm.model.rows import Rows
from fedadmm.network.federation import Federation
from fedadmm.network.world import Solo
from fedadmm.options.model import ModelOptions
from fedadmm.options.studies import DigitsOptions
from fedadmm.problem.prepare import prepare
from fedadmm.problem.task import Task
from fedadmm.studies.base import Study, fitted, grid
from fedadmm.studies.drawing import Part, Tabulation
from fedadmm.studies.results import Results, Row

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
        self.x, self.held_out = (
            coarse.reshape(len(images), -1),
            rng.permutation(len(images)) % 3 == 0,
        )

    def task(self, model: Any, device_of: Ints, graph: Graph | None = None) -> Task:
        """The training rows, with each client's on the device that `device_of` names."""
        count, train = int(device_of.max()) + 1, ~self.held_out
        rows = Rows.grouped(device_of[self.client[train]], count, x=self.x[train], y=self.y[train])
        if model == "multinomial":
            rows = replace(rows, classes=tuple(map(str, range(DIGITS))))
        graph = graph or Graph.from_pairs(list(map(str, range(count))))
        features = tuple(f"pixel{j}" for j in range(self.x.shape[1]))
        data = Federation.partitioned(Solo(), graph, rows, features)
        return prepare(data, ModelOptions(model=model), Notes())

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

    def accuracy(self, task: Task, theta: Floats, device_of: Ints) -> float:
        device, right = device_of[self.client], 0
        for u, coefficients in enumerate(task.scaling.user_units(theta)):
            if not (own := self.held_out & (device == u)).any():
                continue
            if isinstance(task.model, TorchRisk):
                guesses = task.model.predict(coefficients, self.x[own])
            else:
                blocks = coefficients.reshape(DIGITS, -1)
                guesses = (blocks[:, 0] + self.x[own] @ blocks[:, 1:].T).argmax(axis=1)
            right += int((guesses == self.y[own]).sum())
        return right / int(self.held_out.sum())


class Digits(Study[DigitsOptions]):
    """scikit-learn's digits on 20 clients: multinomial regression, and a small neural network."""

    title = "Handwritten digits on unlike clients"
    group = DigitsOptions
    keys = ("split", "model", "method")
    sizes: ClassVar[dict[str, dict[str, Any]]] = {
        "smoke": {"replicates": 1, "rounds": 20, "split": ("rotations",)},
        "quick": {"replicates": 1},
        "published": {"replicates": 10},
    }

    def __init__(self, options: DigitsOptions, seed: int, notes: Notes) -> None:
        super().__init__(options, seed, notes)
        self.networks = find_spec("torch") is not None
        self.fingerprint = "with networks" * self.networks
        if not self.networks:
            notes.warn("PyTorch is not installed, so no network is fitted. Install fedadmm[torch].")

    def cells(self) -> list[Row]:
        return grid(split=self.options.split)

    def measure(self, cell: Row, seed: int) -> Iterator[Row]:
        clients = Clients(cell["split"], seed, int(self.options.side))
        rotated = cell["split"] == "rotations"
        each, complete = np.arange(CLIENTS), Graph.complete(list(map(str, range(CLIENTS))))
        pooled = {"local": each, "one for all": 0 * each}
        pooled |= {"one for each rotation": clients.group} if rotated else {}

        def scored(method: str, task: Task, theta: Floats) -> Row:
            accuracy = clients.accuracy(task, theta, pooled.get(method, each))
            return {"model": task.model.name, "method": method, "accuracy": accuracy}

        for method, device_of in pooled.items():
            best = max(clients.pooled_accuracy(device_of, c) for c in INVERSE_RIDGES)
            yield {"model": "multinomial", "method": method, "accuracy": best}
        task = clients.task("multinomial", each, complete)
        fused = fitted(task, seed=seed)
        found = each if fused.clusters is None else fused.clusters
        row = scored("fusion", task, fused.theta) | {"clusters": int(found.max()) + 1}
        if rotated:
            row["adjusted_rand"] = cluster_recovery(found, clients.group)["adjusted_rand"]
        yield row
        if not self.networks:
            return
        clients = Clients(cell["split"], seed)
        steps = {"seed": seed, "rounds": self.options.rounds}
        for method, device_of in pooled.items():  # a pooled network sees as many rows a round
            task, batch = clients.task(_network(seed), device_of), 10 * np.bincount(device_of)[0]
            yield scored(method, task, fitted(task, lam=0.0, batch_size=batch, **steps).theta)
        u, v = complete.edges.T
        graph = complete.keeping_edges(found[u] == found[v]) if rotated else complete
        task = clients.task(_network(seed, free=() if rotated else ("2",)), each, graph)
        yield scored("fusion", task, fitted(task, lam=NETWORK_LAM, **steps).theta)

    def page(self, results: Results) -> Iterator[Part]:
        yield (
            f"scikit-learn's 1,797 digits of 8×8 pixels are dealt to {CLIENTS} clients, and a "
            "third are held out. Under rotations, each client's images are turned by 0, 1, 2 or 3 "
            f"right angles. Under skew, each digit is shared out by a Dirichlet({SKEW}) draw."
        )
        yield (
            f"The multinomial models see each image as {self.options.side}×{self.options.side} "
            "pixels, and the networks see all 64. "
            "Multinomial fusion has default flags and a complete graph. Its rivals are "
            "scikit-learn's, at the best of three ridges in hindsight. The network has "
            f"{HIDDEN} hidden units, and takes {self.options.rounds:,} rounds of sgd. It is fused "
            f"at λ = {NETWORK_LAM}: under rotations within the clusters that multinomial fusion "
            "found, and under skew on the complete graph, with its last layer free."
        )
        forms = {"accuracy": ".3f", "clusters": ".1f", "adjusted_rand": ".2f"}
        rows = []
        for key in dict.fromkeys(tuple(row[name] for name in self.keys) for row in results.rows):
            own = results.where(**dict(zip(self.keys, key, strict=True)))
            rows.append([*key, *(own.mean(name).text(form) for name, form in forms.items())])
        head = [*self.keys, "accuracy", "clusters", "adjusted Rand"]
        yield Tabulation("Accuracy on held-out images (± one standard error)", head, rows)


def _network(seed: int, free: tuple[str, ...] = ()) -> TorchRisk:
    import torch
    from torch import nn

    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(PIXELS, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, DIGITS))
    return TorchRisk(module, nn.CrossEntropyLoss(), learning_rate=LEARNING_RATE, free=free)
