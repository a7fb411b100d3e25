import asyncio
import pickle
from collections import Counter
from types import SimpleNamespace

import pytest

from benchmarks.cluster.simulated import Scene, simulate
from ollama_native.cluster import affinity
from ollama_native.cluster.affinity import Affinity, Ticket
from ollama_native.cluster.router import AffinityRouter
from ollama_native.cluster.trail import Trail
from ollama_native.request import EmbedRequest, Message, Request

FOUR = ["a", "b", "c", "d"]
RULES = "Answer as a pirate would. " * 40


def chat(*turns, system=RULES, **fields):
    messages = [Message("assistant" if index % 2 else "user", text) for index, text in enumerate(turns)]
    return Request(messages=(Message("system", system), *messages), **fields)


def held(rule, request, replicas=FOUR):
    ticket = Ticket(Trail.of(request))
    rule.assign(ticket, replicas)
    return ticket


def answered(rule, request, replicas=FOUR):
    ticket = held(rule, request, replicas)
    replica = ticket.replica
    ticket.close()
    return replica


def shared_bytes(first, second):
    return max((mark.size_bytes for mark in set(Trail.of(first).marks) & set(Trail.of(second).marks)), default=0)


@pytest.mark.parametrize("size", [300, 5000, 1_000_000])
def test_a_shared_document_is_known_to_within_a_block_whatever_follows(size):
    for make in chat, lambda text: Request(prompt=text):
        first, second = make("x" * size + "Who?"), make("x" * size + "When?" * 100)
        assert size - max(256, size / 8) <= shared_bytes(first, second) <= size + len(RULES) + 20
        assert len(Trail.of(first).marks) < 80


def test_other_tools_or_another_image_are_another_prefix():
    assert not shared_bytes(chat("Hi", tools=({"name": "a"},)), chat("Hi", tools=({"name": "b"},)))
    cat, dog, cat_again = (
        Request(prompt=text, images=(image,)) for image, text in ((b"c", "?"), (b"d", "?"), (b"c", "!"))
    )
    assert (shared_bytes(cat, dog), shared_bytes(cat, cat_again) > 0) == (0, True)


def test_every_turn_of_a_conversation_goes_to_its_replica_and_so_does_an_edit():
    rule, turns = Affinity(16), {number: [f"Question {number}"] for number in range(40)}
    homes = {number: answered(rule, chat(*said)) for number, said in turns.items()}
    for _ in range(9):
        for number, said in turns.items():
            said += ["An answer", "And then?"]
            assert answered(rule, chat(*said)) == homes[number]
    assert all(answered(rule, chat(*said[:4], "Or rather?")) == homes[number] for number, said in turns.items())


def test_each_of_many_system_prompts_stays_on_one_replica():
    rule, homes = Affinity(16), {}
    for question in range(10):
        for team in range(40):
            homes.setdefault(team, set()).add(answered(rule, chat(f"{question}?", system=f"Team {team}. {RULES}")))
    assert sum(map(len, homes.values())) <= 50


@pytest.mark.parametrize("examples", [(), ("1+1?", "2")], ids=["alone", "with examples"])
def test_one_system_prompt_does_not_draw_all_conversations_to_one_replica(examples):
    rule = Affinity(16)
    counts = Counter(answered(rule, chat(*examples, f"Question {number}")) for number in range(400))
    assert 75 <= min(counts[name] for name in FOUR) <= max(counts.values()) <= 125


@pytest.mark.parametrize("request_", [chat("Hi"), EmbedRequest(("text",)), None], ids=["chat", "embed", "load"])
def test_requests_at_once_spread_until_all_are_full_and_then_wait(request_):
    rule = Affinity(3)
    tickets = [held(rule, request_) for _ in range(13)]
    assert {ticket.replica for ticket in tickets[:4]} == set(FOUR)
    assert Counter(ticket.replica for ticket in tickets) == {**dict.fromkeys(FOUR, 3), None: 1}
    freed = tickets[5].replica
    tickets[5].close()
    assert rule.assign(tickets[-1], FOUR) == freed


def test_new_conversations_with_nothing_in_common_take_idle_replicas_first():
    for number in range(20):
        rule = Affinity(16)
        assert {held(rule, Request(prompt=f"Story {number}{name}")).replica for name in FOUR} == set(FOUR)


def test_a_conversation_puts_up_with_some_load_but_not_with_any():
    rule = Affinity(16)
    home = answered(rule, chat("Hi"))
    replicas = [held(rule, chat("Hi", "Hello", f"Variant {number}")).replica for number in range(16)]
    assert set(replicas[:4]) == {home}
    assert replicas.count(home) < 13


def test_a_new_replica_gets_work_though_only_the_others_have_the_system_prompt():
    rule, ten = Affinity(16), list("abcdefghij")
    for number in range(400):
        answered(rule, chat(f"Question {number}"), ten)
    counts = Counter(answered(rule, chat(f"Another {number}"), [*ten, "new"]) for number in range(220))
    assert counts["new"] >= 15


def test_a_conversation_whose_replica_has_gone_finds_another_and_stays_there():
    rule = Affinity(16)
    home = answered(rule, chat("Hi"))
    rest = [name for name in FOUR if name != home]
    second = answered(rule, chat("Hi", "Hello", "Why?"), rest)
    assert answered(rule, chat("Hi", "Hello", "Why?", "Because", "Oh"), [*rest, "new"]) == second in rest


def test_a_gateway_that_knows_nothing_guesses_as_the_first_did():
    for number in range(20):
        first = answered(Affinity(16), chat(f"Question {number}"))
        assert answered(Affinity(16), chat(f"Question {number}", "An answer", "Why?"), FOUR[::-1]) == first


def test_a_request_that_was_cancelled_while_it_waited_takes_no_place():
    rule, ticket = Affinity(1), Ticket(Trail())
    ticket.close()
    rule.assign(ticket, ["a"])
    assert held(rule, None, ["a"]).replica == "a"


def test_what_is_remembered_is_bounded(monkeypatch):
    monkeypatch.setattr(affinity, "MOST_MARKS", 50)
    rule = Affinity(16)
    for number in range(500):
        answered(rule, chat(f"Question {number}"), ["a", f"short-lived {number}"])
    assert (len(rule._holders), len(rule._loads)) == (50, 2)
    assert len(rule._ends) <= 50
    assert max(map(len, rule._holders.values())) <= 2


def test_a_ticket_tells_the_replica_only_how_long_it_waited():
    assert list(vars(pickle.loads(pickle.dumps(held(Affinity(1), chat("Hi")))))) == ["waited_ns"]


def test_the_router_gives_up_on_a_replica_that_does_not_answer():
    router = AffinityRouter.__new__(AffinityRouter)  # Ray's own part needs a cluster.
    router.initialize_state(parallel=16)
    replicas = [SimpleNamespace(replica_id=SimpleNamespace(unique_id=name)) for name in FOUR]
    pending = SimpleNamespace(kwargs={"ticket": Ticket(Trail.of(chat("Hi")))}, routing_context=SimpleNamespace())
    offers = [asyncio.run(router.choose_replicas(replicas, pending)) for _ in range(6)]
    assert offers[:5] == [offers[0]] * 5
    assert offers[5] != offers[0]


def test_simulated_conversations_cost_under_half_of_what_random_routing_does():
    ours, blind = simulate(Scene(4)), simulate(Scene(4, at_random=True))
    assert ours.computed < blind.computed / 2
    assert ours.busiest < 1.5
