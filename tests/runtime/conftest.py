import pytest

from tests.runtime.machines import Machine


@pytest.fixture
def machine():
    machine = Machine()
    yield machine
    machine.open.set()
    machine.runtime.close()
    machine.runtime.join()
