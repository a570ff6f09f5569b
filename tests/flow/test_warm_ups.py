"""Training that waits for enough data is analysed with its real networks."""

import pytest
from flow_support import AUTOGRAD_ERROR

import inplace_lint

AGENT = """
import torch
from torch import nn

class Memory:
    def __init__(self):
        self.items, self.count = [], 0
    def push(self, item):
        self.items.append(item)
        self.count += 1
    def is_ready(self):
        return self.count >= 200

class Agent:
    def __init__(self):
        self.memory, self.size = Memory(), 200
        self.actor, self.critic = nn.Linear(2, 2), nn.Linear(2, 1)
        self.optimizer = torch.optim.SGD(self.critic.parameters(), 0.1)

    def losses(self):
        value = self.critic(self.actor(torch.rand(3, 2)))
        return value.square().mean(), -value.mean()

    def learn(self):
        {}
            self.optimizer.zero_grad()
            for_critic, for_actor = self.losses()
            for_critic.backward(retain_graph=True)
            self.optimizer.step()
            for_actor.backward()
"""
WAITS = [
    "if len(self.memory.items) < self.size: return\n        if True:",
    "if self.memory.count < 200: return\n        if True:",
    "if not self.memory.is_ready(): return\n        if True:",
    "if len(self.memory.items) == self.size:",
    "if self.memory.count < self.size: pass\n        else:",
    "for _ in range(0 if self.memory.count < self.size else 2):",
    "for _ in range(2):\n            if self.memory.count < self.size: continue",
]


def findings(folder, source):
    (folder / "main.py").write_text(source)
    return [(it.code, it.level) for it in inplace_lint.check(folder, isolated=True, verify=False, cache=False).findings]


@pytest.mark.parametrize("wait", WAITS)
def test_a_hazard_behind_a_warm_up_is_an_error(tmp_path, wait):
    source = AGENT.format(wait)
    assert findings(tmp_path, source) == [("IPL201", "error")]
    driver = "agent = Agent()\nfor step in range(200):\n    agent.memory.push(step)\n    agent.learn()"
    with pytest.raises(RuntimeError, match=AUTOGRAD_ERROR):
        exec(source + driver, {})


def test_a_setting_that_turns_training_off_stays_decided(tmp_path):
    assert ("IPL201", "error") not in findings(tmp_path, AGENT.format("if self.memory.count > 0:"))


def test_a_backward_on_the_last_pass_is_not_taken_for_an_earlier_one(tmp_path):
    source = """
import torch
weight, total = torch.rand(2, requires_grad=True), 0
for index in range(3):
    total = total + weight.exp().sum()
    if index >= 2:
        total.backward()
"""
    assert findings(tmp_path, source) == []
