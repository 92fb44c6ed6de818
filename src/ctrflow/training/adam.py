"""Adam through torch's fused function. Its optimiser class takes seconds to import the compiler."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim.adam import adam


class Adam:
    def __init__(self, parameters: Iterable[tuple[str, Tensor]], rate: Tensor) -> None:
        self.parameters, self.rate = dict(parameters), rate
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            self.state |= {f"{name}.{part}": torch.zeros_like(parameter) for part in ("mean", "square")}
            self.state[f"{name}.step"] = parameter.new_zeros(())

    def load(self, state: dict[str, Tensor]) -> None:
        for name, tensor in self.state.items():
            tensor.copy_(state[name])

    @torch.no_grad()
    def step(self) -> None:
        gradients = {name: value.grad for name, value in self.parameters.items() if value.grad is not None}
        means, squares, steps = (
            [self.state[f"{name}.{part}"] for name in gradients] for part in ("mean", "square", "step")
        )
        adam(
            [self.parameters[name] for name in gradients], list(gradients.values()), means, squares, [], steps,
            fused=True, capturable=self.rate.is_cuda, lr=self.rate, beta1=0.9, beta2=0.999, eps=1e-8,
            weight_decay=0.0, amsgrad=False, maximize=False,
        )  # fmt: skip
