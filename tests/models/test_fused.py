"""The fused hidden layer against torch's own modules."""

import copy

import pytest
import torch
from torch import nn

from ctrflow.models import ModelSettings
from ctrflow.models.layers import MLP


def mlp(dropout=0.0, hidden=(37, 5)):
    torch.manual_seed(0)
    network = MLP(11, 2, ModelSettings(hidden=hidden, batch_norm=True, dropout=dropout))
    for parameter in network.parameters():
        parameter.data += 0.3 * torch.randn_like(parameter)
    return network


def step(forward, network, inputs, in_bfloat16=False):
    inputs = inputs.clone().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16, in_bfloat16):
        outputs = forward(network, inputs).float()
    outputs.square().mean().backward()
    gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in network.parameters()]
    statistics = [value for name, value in network.named_buffers() if "running" in name]
    return [outputs, inputs.grad, *gradients, *statistics]


@pytest.mark.parametrize(("rows", "offset"), [(3, 0), (64, 0), (333, 0), (333, 100)])
def test_outputs_gradients_and_running_statistics_are_torchs(rows, offset):
    network = mlp()
    inputs = torch.randn(rows, 11) + offset
    expected = step(nn.Sequential.forward, copy.deepcopy(network).double(), inputs.double())
    for ours, theirs in zip(step(MLP.forward, network, inputs), expected, strict=True):
        torch.testing.assert_close(ours, theirs.float(), rtol=2e-3, atol=2e-3)


def test_bfloat16_is_as_near_to_float32_as_torchs_is():
    inputs = torch.randn(500, 11, generator=torch.Generator().manual_seed(1))
    exact = step(nn.Sequential.forward, mlp(), inputs)

    def error(forward):
        rounded = step(forward, mlp(), inputs, in_bfloat16=True)
        return sum((value - truth).norm() for value, truth in zip(rounded, exact, strict=True))

    assert error(MLP.forward) < 1.5 * error(nn.Sequential.forward)


def test_dropout_is_fair_fresh_and_seen_by_the_gradient():
    network = mlp(dropout=0.25, hidden=(64,))
    network[1].bias.data.fill_(20)  # So that ReLU turns nothing off.
    network[-1] = nn.Identity()
    inputs = torch.randn(4000, 11)
    first, second = network(inputs), network(inputs)
    dropped = (first == 0).float()
    assert dropped.mean(0).tolist() == pytest.approx([0.25] * 64, abs=0.03)
    assert (torch.corrcoef(dropped.T) - torch.eye(64)).abs().max() < 0.07
    assert (dropped * (second == 0)).mean().item() == pytest.approx(0.25**2, abs=0.005)
    assert first.mean().item() == pytest.approx(20, abs=0.1)

    plain = copy.deepcopy(network)
    first.square().mean().backward()
    (plain[1](plain[0](inputs)) * (1 - dropped) / 0.75).square().mean().backward()
    for name in ("0.weight", "1.weight", "1.bias"):
        torch.testing.assert_close(network.get_parameter(name).grad, plain.get_parameter(name).grad, rtol=0, atol=1e-3)
