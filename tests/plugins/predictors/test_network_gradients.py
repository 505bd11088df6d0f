"""The networks' hand-written gradients, against autograd on a plain dense network."""

import numpy as np
import pytest
import torch
from scipy import sparse
from torch.nn import functional

from ehrflow_plugins.predictors.multitask._batches import FILL_IN, FORECAST, TASKS, Lesson
from ehrflow_plugins.predictors.multitask._layers import BY_COLUMN, Layers
from ehrflow_plugins.predictors.multitask.families import RELATIONS

ROWS, COLUMNS, OUTCOMES, OTHERS, INTERVALS, NETWORKS = 7, 9, 2, 3, 2, 2


def plain_loss(layers, weights, lesson, number):
    one = {name: tensor[:, number] if name in BY_COLUMN else tensor[number] for name, tensor in weights.items()}
    task, rows = lesson.task, torch.tensor(lesson.inputs.toarray() - layers.means.toarray())
    hidden = one["hidden"] * (1 + one["gate"]) if task == FORECAST else one["hidden"]
    units = functional.gelu(rows @ hidden + one["hidden_bias"][task])
    units = units + functional.gelu(units @ one["second"] + one["second_bias"][task]) @ one["second_to_first"]
    layer = one["output"] + layers.above @ one["output_above"] / 2 + one["output_over_time"] * (task != FILL_IN)
    margins = units @ layer.T * one["gain"][task] + one["bias"][task]
    related = torch.tensor(lesson.related).view(ROWS, RELATIONS, OUTCOMES)
    own = margins[:, :OUTCOMES] + (related * (one["related"][task] + one["related_by_outcome"][task])).sum(1)
    if task == FORECAST:
        own = own.repeat_interleave(INTERVALS, 1) + units @ one["interval"].T + one["interval_bias"]
    margins, counted = torch.hstack([own, margins[:, OUTCOMES:]]), lesson.weights * lesson.shares[number, :, None]
    truth = torch.tensor(lesson.truth)
    return functional.binary_cross_entropy_with_logits(margins, truth, torch.tensor(counted), reduction="sum")


@pytest.mark.parametrize("tasks", [TASKS, [FORECAST]])
def test_gradients_equal_autograds(tasks):
    rng = np.random.default_rng(0)

    def some(*shape):
        return (rng.random(shape) * (rng.random(shape) < 0.6)).astype(np.float32)

    above, means = torch.tensor(some(OUTCOMES + OTHERS, 2)), sparse.csr_array(some(1, COLUMNS))
    layers = Layers(None, above, means, OUTCOMES, INTERVALS, "cpu")
    weights = {
        name: torch.tensor(np.stack([some(*start.shape) - 0.3 for _ in range(NETWORKS)], int(name in BY_COLUMN)))
        for name, start in layers.start(4, np.zeros((OUTCOMES, INTERVALS)), np.zeros(OTHERS), rng).items()
    }
    weights = {name: tensor.requires_grad_() for name, tensor in weights.items()}
    lessons = []
    for task in tasks:
        outputs = OUTCOMES * (INTERVALS if task == FORECAST else 1) + OTHERS
        inputs = sparse.csr_array(some(ROWS, COLUMNS)), some(ROWS, RELATIONS * OUTCOMES)
        lessons.append(Lesson(task, *inputs, some(ROWS, outputs).round(), some(ROWS, outputs), some(NETWORKS, ROWS)))

    found = layers.gradients(weights, lessons, 0, rng)
    sum(plain_loss(layers, weights, lesson, number) for lesson in lessons for number in range(NETWORKS)).backward()
    for name, tensor in weights.items():
        np.testing.assert_allclose(found[name], tensor.grad, atol=1e-4, err_msg=name)
