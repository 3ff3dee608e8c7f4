"""A PyTorch module and a loss as a device's risk. No other file imports PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from importlib.util import find_spec
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, some
from fedadmm.model.base import Parameters, Risk
from fedadmm.model.penalties import L2, Penalty

if TYPE_CHECKING:
    from torch import Tensor
    from torch.nn import Module


class TorchRisk(Risk):
    """M(θ) = loss(module(X), y), where θ is all of the module's trainable parameters.

    module : takes a batch of rows. Its present parameters are every device's start. It is copied,
        and runs in evaluation mode, so that dropout layers do nothing.
    loss : ``loss(output, y)``, a mean over the rows. PyTorch's losses of class labels get y as
        integers, and any other loss as floats.
    learning_rate : the first step size, which then falls like 1/√(1 + t/1000).
    by_layer : whether an edge's penalty is the sum of its layers' norms, so that it can fuse some
        layers and not others. Otherwise the network fuses as a whole.
    free : layers, or submodules, that stay each device's own, named as in ``named_modules``.
    """

    minibatches = True

    def __init__(
        self,
        module: Module,
        loss: Callable[[Tensor, Tensor], Tensor],
        *,
        learning_rate: float = 0.1,
        by_layer: bool = False,
        free: Iterable[str] = (),
    ) -> None:
        if find_spec("torch") is None:
            raise InputError('TorchRisk needs PyTorch: pip install "fedadmm[torch]"')
        if not 0 < learning_rate < np.inf:
            raise InputError(f"learning_rate is {learning_rate!r}; give a number above 0.")
        self.module, self.loss, self.by_layer = copy.deepcopy(module).cpu().eval(), loss, by_layer
        self.smoothness = 1 / learning_rate
        self.layers: dict[str, int] = {}
        """The number of parameters in each layer, in the order of θ."""
        for name, tensor in self._trainable().items():
            layer = name.rpartition(".")[0] or name
            self.layers[layer] = self.layers.get(layer, 0) + tensor.numel()
        if not self.layers:
            raise InputError("The module has no trainable parameter. Unfreeze a layer.")
        for name, part in self.module.named_modules():
            if getattr(part, "track_running_stats", False):
                raise InputError(
                    f"Layer {name!r} keeps running statistics, which are no parameters and would "
                    "never be learned. Use GroupNorm or LayerNorm in its place."
                )
        self.free = self._layers_in([free] if isinstance(free, str) else free)

    @property
    def name(self) -> str:
        return "network"

    def size(self, predictors: int) -> int:
        return sum(self.layers.values())

    def parameters(self, features: tuple[str, ...], intercept: bool) -> Parameters:
        """``layer=k`` is a layer's k-th number, so that a layer's name stands for all of them."""
        names = tuple(f"{layer}={k}" for layer, size in self.layers.items() for k in range(size))
        return Parameters(names, np.ones(len(names), dtype=bool))

    def start(self, size: int) -> Floats:
        return _flat(self._trainable().values())

    def value(self, theta: Floats, X: Floats, y: Floats) -> float:
        return float(self._loss(self._tensors(theta), X, y))

    def gradient(self, theta: Floats, X: Floats, y: Floats) -> Floats:
        import torch

        tensors = {name: one.requires_grad_() for name, one in self._tensors(theta).items()}
        loss = self._loss(tensors, X, y)
        return _flat(torch.autograd.grad(loss, list(tensors.values()), materialize_grads=True))

    def predict(self, theta: Floats, X: Floats) -> Floats:
        """The label with the largest output under a loss of labels, and otherwise the output."""
        output = self._output(self._tensors(theta), X).double().numpy().reshape(len(X), -1)
        if self._classifies:
            return np.asarray(output.argmax(axis=1), np.float64)
        if output.shape[1] > 1:
            raise InputError(
                f"The module has {output.shape[1]} outputs a row, and predict gives one. Call "
                "the network of a device yourself: risk.network(fit.coef_[u])."
            )
        return output[:, 0]

    def network(self, theta: Floats) -> Module:
        """A copy of the module with the parameters θ, such as a row of ``coef_``."""
        module = copy.deepcopy(self.module)
        parameters = dict(module.named_parameters())
        for name, tensor in self._tensors(theta).items():
            parameters[name].data = tensor
        return module

    def adapted(self, options: Any) -> Any:
        """A network is fitted by stochastic steps, at a λ that the user gives."""
        if options.method != "fusion" or options.lam == "auto":
            raise InputError(
                "A network is fitted by NetworkFusion, at a lam= that you give: tuning and the "
                "other methods need Hessians. lam=0 trains each device alone."
            )
        if isinstance(options.solver, str) and options.solver != "sgd":
            raise InputError(f"The solver {options.solver} needs Hessians. A network takes sgd.")
        free = tuple(dict.fromkeys(self.free + self._layers_in(options.free_columns)))
        shared = self._layers_in(options.shared_columns)
        penalty = options.penalty
        if self.by_layer:
            if penalty not in (None, "l2"):
                raise InputError("by_layer sums the layers' l2 norms. Drop it, or penalty=.")
            fused = [size for name, size in self.layers.items() if name not in free + shared]
            penalty = LayerNorms(fused)
        chosen = {"penalty": penalty, "free_columns": free, "shared_columns": shared}
        return replace(options, solver=options.solver or "sgd", **chosen)

    @property
    def _classifies(self) -> bool:
        from torch import nn

        classes = nn.CrossEntropyLoss, nn.NLLLoss, nn.MultiMarginLoss
        functions = nn.functional.cross_entropy, nn.functional.nll_loss
        return isinstance(self.loss, classes) or self.loss in functions

    def _trainable(self) -> dict[str, Tensor]:
        return {name: one for name, one in self.module.named_parameters() if one.requires_grad}

    def _layers_in(self, names: Iterable[str]) -> tuple[str, ...]:
        found: list[str] = []
        for name in names:
            inside = [layer for layer in self.layers if f"{layer}.".startswith(f"{name}.")]
            if not inside:
                known = some(map(repr, self.layers), 12)
                raise InputError(f"The module has no layer {name!r}. Choose among {known}.")
            found += inside
        return tuple(found)

    def _tensors(self, theta: Floats) -> dict[str, Tensor]:
        import torch

        trainable = self._trainable()
        parts = np.split(theta, np.cumsum([one.numel() for one in trainable.values()])[:-1])
        return {
            name: torch.tensor(part, dtype=like.dtype).view(like.shape)
            for (name, like), part in zip(trainable.items(), parts, strict=True)
        }

    def _output(self, tensors: dict[str, Tensor], X: Floats) -> Tensor:
        import torch

        rows = torch.tensor(X, dtype=next(iter(tensors.values())).dtype)
        try:
            output: Tensor = torch.func.functional_call(self.module, tensors, (rows,))
        except RuntimeError as error:
            raise InputError(
                f"The module fails on rows of {X.shape[1]} numbers: {error}"
            ) from error
        return output

    def _loss(self, tensors: dict[str, Tensor], X: Floats, y: Floats) -> Tensor:
        import torch

        output = self._output(tensors, X)
        if self._classifies:
            for label in y[(y != np.rint(y)) | (y < 0) | (y >= output.shape[-1])]:
                last = output.shape[-1] - 1
                raise InputError(f"y has the label {label:g}; number the classes 0 to {last}.")
            target = torch.tensor(y, dtype=torch.long)
        else:  # an (n, 1) output against (n,) targets would be broadcast to (n, n)
            target = torch.tensor(y, dtype=output.dtype)
            target = target.view(output.shape) if output.numel() == len(y) else target
        loss = self.loss(output, target)
        if loss.dim() or getattr(self.loss, "reduction", None) == "sum":
            raise InputError('The loss must be a mean over the rows. Give it reduction="mean".')
        return loss


def _flat(tensors: Iterable[Tensor]) -> Floats:
    return np.concatenate([one.detach().double().numpy().ravel() for one in tensors])


class LayerNorms(Penalty):
    """Σ_l ‖d_l‖₂, over consecutive blocks of these `sizes`."""

    def __init__(self, sizes: list[int]) -> None:
        ends = np.cumsum([0, *sizes]).tolist()
        self.blocks = [slice(*pair) for pair in pairwise(ends)]

    def value(self, d: Floats) -> Floats:
        return sum((L2().value(d[:, block]) for block in self.blocks), np.zeros(len(d)))

    def prox(self, z: Floats, t: Floats) -> Floats:
        d = np.empty_like(z)
        for block in self.blocks:
            d[:, block] = L2().prox(z[:, block], t[:, block])
        return d
