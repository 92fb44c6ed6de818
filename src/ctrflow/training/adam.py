"""Adam, through torch's fused function.

`torch.optim.Adam` wraps the same function, but imports torch's compiler. That takes a second of every run, or 4% of
a `dvc repro` on 20,000 rows. Its bookkeeping also takes about 0.08 ms of each 1.4 ms step in such a run.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam


class _State(NamedTuple):
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step: Tensor


class Adam:
    """With torch's default betas and epsilon. `rate` is a tensor, so that a captured step sees it change."""

    def __init__(self, network: nn.Module, rate: Tensor) -> None:
        self.rate = rate
        self._parameters = dict(network.named_parameters())
        self._states = {
            name: _State(torch.zeros_like(parameter), torch.zeros_like(parameter), parameter.new_zeros(()))
            for name, parameter in self._parameters.items()
        }

    def moments(self) -> dict[str, Tensor]:
        """The state, under names such as `bias.exp_avg`."""
        return {
            f"{name}.{part}": value for name, state in self._states.items() for part, value in state._asdict().items()
        }

    def load_moments(self, moments: dict[str, Tensor]) -> None:
        """A parameter that `moments` lacks starts afresh."""
        for name, value in self.moments().items():
            if name in moments:
                value.copy_(moments[name])

    @torch.no_grad()
    def step(self) -> None:
        gradients = {name: value.grad for name, value in self._parameters.items() if value.grad is not None}
        states = [self._states[name] for name in gradients]
        adam(
            params=[self._parameters[name] for name in gradients],
            grads=list(gradients.values()),
            exp_avgs=[state.exp_avg for state in states],
            exp_avg_sqs=[state.exp_avg_sq for state in states],
            max_exp_avg_sqs=[],
            state_steps=[state.step for state in states],
            fused=True,
            capturable=self.rate.is_cuda,
            lr=self.rate,
            beta1=0.9,
            beta2=0.999,
            eps=1e-8,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )
