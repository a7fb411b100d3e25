"""The real routing rule over replicas that only count, each of which keeps its latest conversations."""

import heapq
import random
from collections import Counter, OrderedDict
from dataclasses import dataclass, field
from typing import NamedTuple

from benchmarks.cluster.talks import TURNS, question, system_prompt
from ollama_native.cluster.affinity import Affinity, Ticket
from ollama_native.cluster.trail import Trail
from ollama_native.request import Message, Request
from ollama_native.settings import DEFAULT_PARALLEL

_ANSWER_S = 10
_THINKING_S = 30
_CONVERSATIONS_EACH = 2
"""A user starts another when one has ended."""


class Scene(NamedTuple):
    replicas: int
    users_each: int = 8
    """For each replica."""
    gateways: int = 1
    system_prompts: int = 1
    at_random: bool = False


class Outcome(NamedTuple):
    computed: float
    """The part of the prompts' characters that no cache had."""
    busiest: float
    """The requests of the busiest replica, over the mean."""


@dataclass
class _Replica:
    """As the engine has a slot for each of `OLLAMA_NUM_PARALLEL` sequences, and starts from the longest prefix."""

    slots: OrderedDict[int, tuple[Message, ...]] = field(default_factory=OrderedDict)

    def answer(self, conversation: int, prompt: tuple[Message, ...], reply: Message) -> int:
        """Returns how many characters it had to read."""
        own = self.slots.pop(conversation, ())
        cached = len(own) or any(slot[0] == prompt[0] for slot in self.slots.values())
        self.slots[conversation] = (*prompt, reply)
        if len(self.slots) > DEFAULT_PARALLEL:
            self.slots.popitem(last=False)
        return _characters(prompt[cached:])


def simulate(scene: Scene) -> Outcome:
    draw = random.Random(0)
    replicas = {f"replica-{number}": _Replica() for number in range(scene.replicas)}
    names, users = list(replicas), scene.replicas * scene.users_each
    gateways = [Affinity(DEFAULT_PARALLEL) for _ in range(scene.gateways)]
    systems = [Message("system", system_prompt(number)) for number in range(scene.system_prompts)]
    histories: dict[int, tuple[Message, ...]] = {}
    asking = [(draw.uniform(0, _THINKING_S + _ANSWER_S), user, 0) for user in range(users)]
    heapq.heapify(asking)
    running: list[tuple[float, int, Ticket]] = []
    requests: Counter[str] = Counter()
    total = computed = 0
    while asking:
        now, conversation, turn = heapq.heappop(asking)
        while running and running[0][0] <= now:
            heapq.heappop(running)[2].close()
        history = histories.pop(conversation, None) or (draw.choice(systems),)
        prompt = (*history, Message("user", question(conversation, turn)))
        ticket = Ticket(Trail.of(Request(messages=prompt)))
        name = draw.choice(names) if scene.at_random else draw.choice(gateways).assign(ticket, names)
        assert name, "more users are waiting for answers than all replicas have room for"
        reply = Message("assistant", question(-conversation, -turn))
        requests[name] += 1
        total += _characters(prompt)
        computed += replicas[name].answer(conversation, prompt, reply)
        answered = now + draw.expovariate(1 / _ANSWER_S)
        heapq.heappush(running, (answered, conversation, ticket))
        later = answered + draw.expovariate(1 / _THINKING_S)
        if turn + 1 < TURNS:
            histories[conversation] = (*prompt, reply)
            heapq.heappush(asking, (later, conversation, turn + 1))
        elif conversation + users < _CONVERSATIONS_EACH * users:
            heapq.heappush(asking, (later, conversation + users, 0))
    return Outcome(computed / total, max(requests.values()) * scene.replicas / requests.total())


def _characters(messages: tuple[Message, ...]) -> int:
    return sum(len(message.content) for message in messages)
