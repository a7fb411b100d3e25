import pytest

from ollama_native import Error


@pytest.fixture
def check_edge(monkeypatch):
    """Sets a limit, and checks that `act` works with that amount and is refused by name with one more."""

    def check_edge(limit, most, act):
        monkeypatch.setenv(limit.variable, str(most))
        act(most)
        with pytest.raises(Error, match=limit.advice) as refusal:
            act(most + 1)
        assert refusal.value.status_code in (400, 413)

    return check_edge


@pytest.fixture
def check_cost(monkeypatch):
    """For a limit on work, where only the work itself tells the amount: `act` fits within `enough`, but not `few`."""

    def check_cost(limit, few, enough, act):
        monkeypatch.setenv(limit.variable, str(few))
        with pytest.raises(Error, match=limit.advice):
            act()
        monkeypatch.setenv(limit.variable, str(enough))
        act()

    return check_cost
