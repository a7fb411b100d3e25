import numpy as np
import pytest

from ollama_native.native import core
from tests.kernels.twins import computed, every_kernel_set

pytestmark = every_kernel_set


def rotated(heads, positions, kernels, threads=2, **arguments):
    return computed(core.Node.rotation(heads, np.int32(positions), kernels=kernels, threads=threads, **arguments))[0]


@pytest.fixture
def heads():
    return np.random.default_rng(0).standard_normal((7, 3, 128), np.float32)


@pytest.mark.parametrize("by_halves", [False, True])
@pytest.mark.parametrize("width", [20, 32, 96, 128])
def test_pairs_turn_as_complex_numbers(heads, kernels, by_halves, width):
    positions = np.array([0, 1, 2, 90, 3, 3, 17])
    first, second = np.arange(width).reshape(2, -1) if by_halves else np.arange(width).reshape(-1, 2).T
    angles = positions[:, None, None] * 10000.0 ** (-np.arange(0, width, 2) / width)
    turned = (heads[..., first] + 1j * heads[..., second]) * np.exp(1j * angles)
    expected = heads.copy()
    expected[..., first], expected[..., second] = turned.real, turned.imag
    for threads in range(1, 9):
        found = rotated(heads, positions, kernels, threads, width=width, by_halves=by_halves)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-4)


def test_remembered_angles_serve_only_their_own_positions_and_settings(heads, kernels):
    settings = [
        {},
        {"base": 1e6},
        {"by_halves": False},
        {"yarn_factor": 4},
        {"divisors": np.linspace(1, 8, 64, dtype=np.float32)},
        {"divisors": np.linspace(1, 32, 64, dtype=np.float32)},
    ]
    for start in (0, 1, 700):
        for own in settings + settings[::-1]:
            arguments = {"width": 128, "by_halves": True, "threads": 1} | own
            ours, theirs = (rotated(heads, start + np.arange(7), name, **arguments) for name in (kernels, "off"))
            # An angle of 700 has 6e-5 in its last place.
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-6 * (7 + start))
