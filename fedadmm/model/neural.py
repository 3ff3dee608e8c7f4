"""A PyTorch module and a loss as a device's risk. No other file imports PyTorch."""

from __future__ import annotations

import copy
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from itertools import pairwise
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from fedadmm.arrays import Floats
from fedadmm.errors import InputError, some
from fedadmm.model.base import Parameters, Risk
from fedadmm.model.penalties import L2, Penalty

if TYPE_CHECKING:
    import torch
    from torch import Tensor
    from torch.nn import Module
else:
    torch = ModuleType("torch")  # which loads the real one when it is first used
    torch.__getattr__ = lambda name: getattr(import_module("torch"), name)

_OF_LABELS = "cross_entropy", "nll_loss", "multi_margin_loss"
_OF_LOG_ODDS, _OF_CHANCES = "binary_cross_entropy_with_logits", "binary_cross_entropy"
_NO_STATE = "Only parameters are kept for each device: use a layer without such state."


class TorchRisk(Risk):
    """M(θ) = loss(module(X), y), where θ is all of the module's trainable parameters.

    module : takes a batch of rows. Its present parameters are every device's start. It is copied,
        and runs in training mode for the stochastic steps, and otherwise in evaluation mode.
    loss : ``loss(output, y)``, a mean over the rows. If it is or calls one of PyTorch's losses for
        classes, the network is a classifier. y comes as integers where that loss takes them.
    learning_rate : the first step size, which then falls like 1/√(1 + t/1000).
    by_layer : whether an edge's penalty is the sum of its layers' norms, so that it can fuse some
        layers and not others. Otherwise the network fuses as a whole.
    free : layers, or submodules, that stay each device's own, named as in ``named_modules``.
    """

    name, minibatches = "network", True
    _y_shape: tuple[int, ...] | None = None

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
        _check_layers(module)
        with torch.inference_mode(False):
            self.module = copy.deepcopy(module).cpu().eval()
        self.loss, self.by_layer = loss, by_layer
        self.smoothness = 1 / learning_rate
        self.layers: dict[str, int] = {}
        """The number of parameters in each layer, in the order of θ."""
        for name, tensor in self._trainable().items():
            layer = name.rpartition(".")[0] or name
            self.layers[layer] = self.layers.get(layer, 0) + tensor.numel()
        if not self.layers:
            raise InputError("The module has no trainable parameter. Unfreeze a layer.")
        self.free = self._layers_in([free] if isinstance(free, str) else free)

    def size(self, predictors: int) -> int:
        return sum(self.layers.values())

    def parameters(self, features: tuple[str, ...], intercept: bool) -> Parameters:
        """``layer=k`` is a layer's k-th number, so that a layer's name stands for all of them."""
        names = tuple(f"{layer}={k}" for layer, size in self.layers.items() for k in range(size))
        return Parameters(names, np.ones(len(names), dtype=bool))

    def start(self, size: int) -> Floats:
        return _flat(self._trainable().values())

    def agree(self, broadcast: Callable[[Any], Any]) -> None:
        try:
            pickle.dumps(self)
        except (pickle.PicklingError, AttributeError, RuntimeError) as error:
            raise InputError(
                f"The module and the loss must be pickled to pass between ranks: {error}. Define "
                "their classes and functions at the top level of a file."
            ) from None
        self.module = broadcast(self.module)  # with its buffers and frozen parameters

    def value(self, theta: Floats, X: Floats, y: Floats) -> float:
        with self._at(theta, False):
            return float(self._loss(self._output(X), y))

    def gradient(self, theta: Floats, X: Floats, y: Floats) -> Floats:
        with self._at(theta, True) as parameters:
            loss = self._loss(self._output(X), y)
            return _flat(torch.autograd.grad(loss, parameters, materialize_grads=True))

    def batch_gradient(self, theta: Floats, X: Floats, y: Floats, seed: int, **_: Any) -> Floats:
        """In training mode. The user's own random numbers go on as if none had been drawn."""
        before = {name: (id(one), one._version) for name, one in self.module.named_buffers()}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.module.train()
            try:
                gradient = self.gradient(theta, X, y)
            finally:
                self.module.eval()
        for name, one in self.module.named_buffers():
            if before.get(name) != (id(one), one._version):
                raise InputError(f"The buffer {name!r} changes in training. {_NO_STATE}")
        return gradient

    def predict(self, theta: Floats, X: Floats) -> Floats:
        """The output; for a classifier, a column with the probability of each class."""
        with self._at(theta, False):
            output = self._output(X)
            function, scores = _class_loss(self.loss, output) if self.classifies else ("", output)
        scores = scores.double().reshape(len(X), -1)
        if function in _OF_LABELS:
            return scores.softmax(1).numpy()
        if scores.shape[1] > 1:
            raise InputError(
                f"The module has {scores.shape[1]} outputs a row, and predict gives one. Call "
                "the network of a device yourself: risk.network(fit.coef_[u])."
            )
        scores = scores.sigmoid() if function == _OF_LOG_ODDS else scores
        return (torch.hstack([1 - scores, scores]) if function else scores[:, 0]).numpy()

    def network(self, theta: Floats) -> Module:
        """A copy of the module with the parameters θ, such as a row of ``coef_``."""
        with self._at(theta, False):
            return copy.deepcopy(self.module)

    def adapted(self, options: Any) -> Any:
        """A network is fitted by stochastic steps, at strengths that the user gives."""
        plain = options.ridge != "auto" and not (options.l1 or options.pull)
        if options.method in ("local", "global", "fedavg") and plain:
            return options
        if options.method != "fusion" or "auto" in (options.lam, options.ridge):
            raise InputError(
                "A network is fitted by NetworkFusion, at a lam= that you give, or by LocalModels, "
                "GlobalModel or FedAvg, with at most a given ridge. The rest needs Hessians."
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
        solver = None if options.algorithm else "sgd"
        return replace(options, solver=options.solver or solver, **chosen)

    @property
    def classifies(self) -> bool:  # type: ignore[override]
        return bool(self._function)

    @cached_property
    def _function(self) -> str:
        return _class_loss(self.loss, torch.full((2, 2), 0.5))[0]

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

    @contextmanager
    def _at(self, theta: Floats, gradients: bool) -> Iterator[list[Tensor]]:
        """Meanwhile the module has the parameters θ, whatever mode of autograd the caller is in."""
        parameters = list(self._trainable().values())
        kept, ends = [one.data for one in parameters], np.cumsum([p.numel() for p in parameters])
        with torch.inference_mode(False), torch.set_grad_enabled(gradients):
            try:
                for one, part in zip(parameters, np.split(theta, ends[:-1]), strict=True):
                    one.data = torch.tensor(part, dtype=one.dtype).view(one.shape)
                yield parameters
            finally:
                for one, data in zip(parameters, kept, strict=True):
                    one.data = data

    def _output(self, X: Floats) -> Tensor:
        rows = torch.tensor(X, dtype=next(iter(self._trainable().values())).dtype)
        try:
            output: Tensor = self.module(rows)
        except RuntimeError as error:
            raise InputError(
                f"The module fails on rows of {X.shape[1]} numbers: {error}"
            ) from error
        return output

    def _loss(self, output: Tensor, y: Floats) -> Tensor:
        if labels := self._function in _OF_LABELS:
            for label in y[(y != np.rint(y)) | (y < 0) | (y >= output.shape[-1])]:
                last = output.shape[-1] - 1
                raise InputError(f"y has the label {label:g}; number the classes 0 to {last}.")
        elif self._function and not ((y >= 0) & (y <= 1)).all():
            raise InputError("y has labels other than 0 and 1; number the two classes so.")
        self._y_shape = self._y_shape or _y_shape(self.loss, output, labels)
        target = torch.tensor(y, dtype=torch.long if labels else output.dtype)
        return self.loss(output, target.view(self._y_shape))


def _check_layers(module: Module) -> None:
    for name, part in module.named_modules():
        batched = isinstance(part, torch.nn.modules.batchnorm._BatchNorm)
        if batched or getattr(part, "track_running_stats", False):
            raise InputError(
                f"Layer {name!r} normalizes by statistics of the batch or by running ones, so a "
                "row's output depends on other rows. Use GroupNorm or LayerNorm in its place."
            )
        hooks = part._forward_pre_hooks.values()
        if any("SpectralNorm" in type(one).__name__ for one in (part, *hooks)):
            raise InputError(f"Layer {name!r} has spectral_norm, which keeps vectors. {_NO_STATE}")


def _class_loss(loss: Callable[..., Tensor], output: Tensor) -> tuple[str, Tensor]:
    """The name of PyTorch's loss for classes that `loss` calls, if any, and the scores it gets."""
    found = []

    class Watch(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(func, "__name__", "") in (*_OF_LABELS, _OF_LOG_ODDS, _OF_CHANCES):
                found.append((func.__name__, args[0]))
            return func(*args, **kwargs or {})

    with Watch(), suppress(Exception), warnings.catch_warnings(action="ignore"):
        loss(output, torch.zeros(len(output), dtype=torch.long))  # its result does not matter
    return found[0] if found else ("", output)


def _y_shape(loss: Callable[..., Tensor], output: Tensor, labels: bool) -> tuple[int, ...]:
    """The shape of y with which the loss of four rows is the mean of its two halves' losses.

    A sum fails that, and so does a column against a vector, which is broadcast to a square.
    """
    shape, fault = (4, *output.shape[1:]), "it is no mean over the rows"
    scores = torch.linspace(0.1, 0.9, int(np.prod(shape)), dtype=output.dtype).view(shape)
    y = torch.tensor([0, 1, 1, 0]) if labels else scores.new_tensor([0.2, 0.3, 0.7, 0.9])
    for form in [(-1, *shape[1:])] * (scores.numel() == 4) + [(-1,)]:
        try:
            with warnings.catch_warnings(action="ignore"):
                parts = slice(4), slice(2), slice(2, 4)
                whole, one, other = (loss(scores[part], y[part].view(form)) for part in parts)
            if not whole.dim() and torch.isclose(2 * whole, one + other, 1e-3, equal_nan=True):
                return form
        except (RuntimeError, ValueError, IndexError, TypeError, AttributeError) as error:
            fault = str(error)
    name = getattr(loss, "__name__", type(loss).__name__)
    raise InputError(f'The loss {name} cannot be used: {fault}. Give one with reduction="mean".')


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
