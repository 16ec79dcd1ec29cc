"""Muon, and the choice of the parameters that it trains."""

import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.lab import Architecture, Recipe
from firstspike.lab._training.muon import AdamWithMuon, orthogonalized
from firstspike.lab._training.optimization import Stepper


@pytest.mark.parametrize("shape", [(8, 72), (32, 9)])
def test_the_direction_is_near_the_orthogonal_factor(shape):
    torch.manual_seed(0)
    left, _, right = torch.linalg.svd(torch.randn(shape), full_matrices=False)
    matrix = left * torch.logspace(0, -1.5, min(shape)) @ right
    in_its_basis = left.T @ orthogonalized(1e3 * matrix) @ right.T
    torch.testing.assert_close(in_its_basis, in_its_basis.diag().diag(), atol=1e-4, rtol=0)
    assert 0.6 < in_its_basis.diag().min() < in_its_basis.diag().max() < 1.25


def test_a_step_turns_a_weight_downhill_and_leaves_the_others_to_adam():
    torch.manual_seed(0)
    start = torch.randn(6, 4, 3, 3).index_fill(1, torch.tensor(0), 0)
    weight, bias, by_adam = nn.Parameter(start.clone()), *(nn.Parameter(torch.ones(3)) for _ in "ab")
    weight.grad, bias.grad, by_adam.grad = torch.randn_like(weight), torch.arange(3.0), torch.arange(3.0)
    AdamWithMuon([{"params": [weight], "lr": 0.05, "muon": True}, {"params": [bias], "muon": False}]).step()
    torch.optim.AdamW([by_adam]).step()
    moved = weight.detach() - start
    assert torch.equal(bias, by_adam)
    assert float(weight.detach().norm()) == pytest.approx(float(start.norm()))
    assert float(moved.norm() / start.norm()) == pytest.approx(0.05, rel=0.05)
    assert torch.cosine_similarity(moved.flatten(), weight.grad.flatten(), 0) < -0.7
    assert not weight[:, 0].any()


def test_a_zero_gradient_moves_nothing():
    weight = nn.Parameter(torch.ones(2, 2, 1, 1))
    weight.grad = torch.zeros_like(weight)
    AdamWithMuon([{"params": [weight], "muon": True}]).step()
    assert weight.eq(1).all()


def test_only_normalised_convolutions_learn_by_muon():
    def turned(network, **settings):
        groups = Stepper(network, Recipe(**settings), 1).optimizer.param_groups
        return sum(len(group["params"]) for group in groups if group["muon"])

    digits = lab.load_data("digits")
    for model in ("all-spiking", "relu"):
        network = lab.new_network(digits, Architecture((8,), model, convolutions="4,res"))
        assert (turned(network), turned(network, muon_rate_factor=0)) == (3, 0)
        plain = Architecture((8,), model, convolutions="4", normalize=False)
        assert not turned(lab.new_network(digits, plain))
    assert not turned(nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4)))
    assert not turned(fs.SteadyConv2d.from_values(torch.ones(1, 1, 3, 3), [1], [1], 0))


def test_a_longer_run_takes_smaller_steps_unless_the_recipe_says_otherwise():
    def rate(steps, **settings):
        groups = Stepper(fs.SteadyConv2d(2, 2, 3), Recipe(**settings), steps).optimizer.param_groups
        return next(group["lr"] for group in groups if group["muon"])

    assert rate(0) == rate(100) > rate(400) == pytest.approx(2 * rate(1600))
    assert rate(400, muon_rate_factor=2, learning_rate=0.1) == pytest.approx(0.2)
