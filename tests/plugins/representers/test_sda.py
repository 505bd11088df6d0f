from itertools import product

import numpy as np
import pytest
import torch
from attrs import evolve
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from torch.nn.functional import binary_cross_entropy_with_logits

from ehrflow_core import Context, DataError, Features, one_core
from ehrflow_plugins.representers.sda import Sda, _autoencoder
from ehrflow_plugins.representers.sda._autoencoder import Autoencoder, Sample, corrupt
from ehrflow_plugins.representers.sda._inputs import Inputs
from ehrflow_plugins.representers.sda._training import draw_sample, sampling_chances


@pytest.fixture(autouse=True, scope="module")
def _one_core():
    with one_core():
        yield


def features_of(matrix):
    return Features(matrix, tuple(map(str, range(matrix.shape[1]))))


def grouped_patients(rows, seed=0):
    """Sparse rows from four groups, each with its own 100 rare codes."""
    rng = np.random.default_rng(seed)
    groups = rng.integers(4, size=rows)
    chances = np.where(np.arange(400) // 100 == groups[:, None], 0.08, 0.003)
    return sparse.csr_array((rng.random(chances.shape) < chances).astype(np.float32)), groups


def dense_loss_and_gradient(model, noisy):
    """The textbook autoencoder, by autograd, on whole rows. Also the mean code, which is its centre."""
    tail, head = noisy.clean.tail, noisy.head.shape[1]
    blank = torch.zeros(len(noisy.head), len(model.weights) - head)
    clean = torch.hstack([noisy.clean.head, blank.index_put((tail.rows, tail.columns), tail.values)])
    seen = blank.index_put((tail.rows, tail.columns), tail.values * ~noisy.masked)
    parts = [part.clone().requires_grad_() for part in (model.weights, model.hidden_bias, model.visible_bias)]
    weights, hidden, visible = parts
    code = torch.sigmoid(torch.hstack([noisy.head - model.input_centre, seen]) @ weights + hidden)
    loss = binary_cross_entropy_with_logits((code - code.mean(0)) @ weights.T + visible, clean, reduction="sum")
    return [loss.detach(), *torch.autograd.grad(loss, parts)], code.mean(0).detach()


def sampled_gradient(model, noisy, sample):
    gradient, weights = model.gradient(noisy, sample), torch.zeros_like(model.weights)
    for columns, piece in (compute() for compute in gradient.weights):
        weights[columns] += piece
    return [weights, gradient.hidden_bias, gradient.visible_bias]


@given(st.integers(0, 1000), st.integers(0, 3), st.lists(st.floats(0.1, 1), min_size=1, max_size=4), st.floats(0, 0.9))
def test_loss_and_expected_gradient_agree_with_dense_ones(seed, head, chances, noise):
    rng, generator, chances = np.random.default_rng(seed), torch.Generator().manual_seed(seed), torch.tensor(chances)
    rare = [rng.permutation(40) < rng.integers(4) for _ in chances]
    matrix = np.column_stack([*rare, rng.normal(size=(40, head))]) * rng.random((40, 1))
    inputs = Inputs.of(sparse.csr_array(matrix.astype(np.float32)), "cpu")
    assert inputs.head == head
    model = Autoencoder.start(inputs, 5, noise, 0.3, generator)
    noisy = corrupt(inputs.batch(torch.randperm(40, generator=generator)[:30]), noise, generator)
    expected, centre = dense_loss_and_gradient(model, noisy)
    model = evolve(model, code_centre=centre)
    means = [0] * 3
    with pytest.MonkeyPatch.context() as patch:
        for name, size in {"_CACHED_VALUES": 10, "_BLOCK_ROWS": 12, "_BLOCK_COLUMNS": 2}.items():
            patch.setattr(_autoencoder, name, size)  # so that the work comes in several pieces
        for drawn in map(torch.tensor, product([False, True], repeat=len(chances))):
            found = sampled_gradient(model, noisy, Sample(drawn.nonzero()[:, 0], 1 / chances[drawn]))
            chance = torch.where(drawn, chances, 1 - chances).prod()
            means = [mean + chance * part for mean, part in zip(means, found, strict=True)]
        exact = model.loss(noisy)
    torch.testing.assert_close([exact, *means], expected, rtol=1e-3, atol=1e-3, check_dtype=False)


def test_samples_weigh_every_column_once_on_average():
    chances, generator = sampling_chances(1 / torch.arange(1, 41.0) ** 2, 15), torch.Generator().manual_seed(0)
    assert chances.sum() == pytest.approx(15, abs=0.1)
    assert chances[0] == 1
    totals = torch.zeros(40)
    for _ in range(3000):
        sample = draw_sample(chances, generator)
        totals[sample.columns] += sample.weights
    torch.testing.assert_close(totals / 3000, torch.ones(40), atol=0.2, rtol=0)


@pytest.mark.parametrize("form", [sparse.csr_array, np.asarray])
def test_codes_and_held_out_loss_show_the_structure_of_the_data(form):
    matrix, groups = grouped_patients(1200)
    matrix = form(matrix.toarray())
    fitted = Sda(layers=2, units=8, sampled_columns=150).fit(features_of(matrix[:800]), Context())
    assert all(min(curve.y) < 0.97 * curve.y[0] for curve in fitted.curves)
    codes = fitted.transform(features_of(matrix[800:])).matrix
    assert LogisticRegression().fit(codes[:200], groups[800:1000]).score(codes[200:], groups[1000:]) > 0.9


def test_training_stops_when_the_held_out_loss_does():
    noise = np.random.default_rng(0).random((100, 10), np.float32)
    fitted = Sda(layers=1, units=32, epochs=120).fit(features_of(noise), Context())
    assert fitted.curves[0].x[-1] < 100


def test_any_scale_and_sign_is_taken_and_values_beyond_the_training_range_are_clipped():
    rng = np.random.default_rng(0)
    matrix = np.hstack([rng.normal(size=(60, 2)), grouped_patients(60)[0].toarray()[:, :30]]).astype(np.float32)
    sda, rows = Sda(units=6, epochs=2), sparse.csr_array(matrix)
    fitted = sda.fit(features_of(rows), Context())
    codes = fitted.transform(features_of(rows)).matrix
    np.testing.assert_allclose(fitted.transform(features_of(matrix)).matrix, codes, atol=1e-4)
    larger = features_of(rows * 1024)
    np.testing.assert_allclose(sda.fit(larger, Context()).transform(larger).matrix, codes, atol=1e-4)
    clipped = features_of((matrix * 1024).clip(matrix.min(axis=0), matrix.max(axis=0)))
    np.testing.assert_allclose(fitted.transform(larger).matrix, fitted.transform(clipped).matrix, atol=1e-4)


def test_the_seed_alone_sets_the_result_and_the_input_is_left_alone():
    matrix = np.random.default_rng(0).normal(size=(50, 9)).astype(np.float32)
    before = matrix.copy()
    first, again, other = (
        Sda(units=4, epochs=2).fit(features_of(matrix), context).transform(features_of(matrix)).matrix
        for context in (Context(), Context(jobs=2), Context(seed=1))
    )
    np.testing.assert_array_equal(first, again)
    np.testing.assert_array_equal(matrix, before)
    assert not np.allclose(first, other)


def test_a_step_that_is_shared_among_threads_gives_the_same_model():
    rng = np.random.default_rng(0)
    features = features_of(
        sparse.csr_array(rng.random((3500, 2500)) < np.geomspace(0.2, 0.002, 2500), dtype=np.float32)
    )
    sda = Sda(layers=1, units=400, epochs=0.2, sampled_columns=700)
    alone, shared = (sda.fit(features, Context(jobs=jobs)).layers[0] for jobs in (1, 3))
    np.testing.assert_array_equal(alone.weights, shared.weights)
    assert alone.losses == shared.losses


@pytest.mark.parametrize("rows", [1, 2, 10])
def test_a_few_empty_rows_are_enough(rows):
    empty = features_of(sparse.csr_array((rows, 3), dtype=np.float32))
    fitted = Sda(units=4).fit(empty, Context())
    assert np.isfinite(fitted.transform(empty).matrix).all()
    assert fitted.transform(empty.take(np.arange(0))).matrix.shape == (0, 4)
    with pytest.raises(DataError, match="no patients"):
        Sda().fit(empty.take(np.arange(0)), Context())
