import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import rng
from torch.testing import assert_close

from boildown.ops.kernels import relu_kernels
from boildown.ops.ridge import label_margin, lenient, ridge_weights, solve_labels


def test_ridge_by_hand():
    # K = diag(1, 4) and lambda = 0.4 x 5 / 2 = 1, so the weights are 1 x 2 / 2 and 2 x 10 / 5.
    weights = ridge_weights(torch.tensor([[1.0, 0.0], [0.0, 2.0]]), torch.tensor([[2.0], [10.0]]), ridge=0.4)
    assert_close(weights, torch.tensor([[1.0], [4.0]]))


@given(seed=st.integers(0, 1000), rows=st.integers(1, 12), features=st.integers(1, 12), scale=st.floats(1e-3, 1e3))
def test_ridge_equals_the_kernel_formula_at_any_shape_and_scale(seed, rows, features, scale):
    random = np.random.default_rng(seed)
    support, targets, query = random.normal(size=(rows, features)), random.normal(size=(rows, 3)), np.eye(features)
    kernel = support @ support.T
    oracle = query @ support.T @ np.linalg.inv(kernel + 1e-3 * np.trace(kernel) / rows * np.eye(rows)) @ targets
    weights = ridge_weights(scale * torch.tensor(support), torch.tensor(targets), 1e-3)
    assert_close(scale * weights, torch.tensor(oracle))


def test_duplicate_examples_share_their_label():
    weights = ridge_weights(torch.ones(2, 50), torch.tensor([[1.0], [3.0]]), ridge=1e-6)
    assert float(weights.sum()) == pytest.approx(2, abs=1e-4)


def test_margin_counts_the_top_two_up_to_one_over_classes():
    targets = torch.tensor([[0.9, 0.0, 0.0, 0.0], [0.0, 0.3, 0.4, 0.0]])
    assert float(label_margin(targets)) == pytest.approx((0.25 + 0.1) / 2)


def test_label_solve_is_the_least_squares_solution():
    support, real = torch.randn(4, 9, generator=rng()).double(), torch.randn(30, 9, generator=rng(1)).double()
    targets, kernel = torch.randn(30, 2, generator=rng(2)).double(), support @ support.T
    design = real @ support.T @ torch.inverse(kernel + 0.01 * kernel.trace() / 4 * torch.eye(4))
    blocks = zip((real @ support.T).split(7), targets.split(7), strict=True)
    assert_close(solve_labels(kernel, blocks, 0.01), torch.linalg.pinv(design) @ targets)


@pytest.mark.parametrize(("depth", "width", "draws"), [(1, 20_000, 4), (2, 500, 60)])
def test_analytic_kernels_match_wide_networks(depth, width, draws):
    x, generator = torch.randn(4, 6, generator=rng()), rng(1)
    nngp, ntk = torch.zeros(2, 4, 4)
    for _ in range(draws):
        sizes = [6, *[width] * depth, 1]
        parameters, hidden = [], x
        for i in range(depth + 1):
            weight = torch.randn(sizes[i], sizes[i + 1], generator=generator, requires_grad=True)
            bias = torch.randn(sizes[i + 1], generator=generator, requires_grad=True)
            parameters += [weight, bias]
            last = hidden.relu() if i else hidden
            hidden = math.sqrt(2 / sizes[i]) * last @ weight + 0.1 * bias
        rows = [torch.autograd.grad(output, parameters, retain_graph=True) for output in hidden[:, 0]]
        jacobian = torch.stack([torch.cat([part.flatten() for part in row]) for row in rows])
        ntk += jacobian @ jacobian.T / draws
        nngp += (2 * last @ last.T / width + 0.01).detach() / draws
    for analytic, empirical in zip(relu_kernels(x, x, depth), (nngp, ntk), strict=True):
        assert (analytic - empirical).norm() < 0.04 * analytic.norm()


def test_ntk_gradient_is_right_on_the_diagonal():
    x = torch.randn(3, 5, generator=rng(), dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda x: relu_kernels(x, x, 2)[1], x)


def test_leniency_weighs_each_gradient_by_a_power_of_the_true_probability():
    errors = (-torch.tensor([0.25, 1.0, 0.04]).log()).requires_grad_()
    assert_close(found := lenient(errors, 0.5), torch.tensor([1.0, 0.0, 1.6]))
    assert_close(torch.autograd.grad(found.sum(), errors)[0], torch.tensor([0.5, 1.0, 0.2]))
    assert_close(lenient(errors, 1e-6), lenient(errors, 0))
