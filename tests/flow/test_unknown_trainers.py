"""A training function whose model and loss are out of sight still shows what it does with them."""

import pytest
import torch

import inplace_lint

TRAINER = """
def train(agent):
    total = 0
    for batch in agent.batches:
        loss, accuracy = agent.judge(agent.net(batch))
        loss.backward()
        total += {term}
    return total
"""


class Agent:
    def __init__(self):
        self.batches = torch.rand(2, 8, 4)
        self.net = torch.nn.Linear(4, 1)

    def judge(self, scores):
        return scores.square().mean(), (scores > 0).float().mean()


@pytest.mark.parametrize("term", ["loss", "loss / 2", "loss.detach()", "accuracy"])
def test_a_total_keeps_the_graph_of_a_loss_that_was_backpropagated(term):
    source = TRAINER.format(term=term)
    names = {}
    exec(source, names)
    keeps_graphs = names["train"](Agent()).requires_grad
    findings = inplace_lint.check_source(source, isolated=True, verify=False).findings
    assert [finding.code for finding in findings] == ["IPL605"] * keeps_graphs
