import pytest

from ollama_native.wire import units

DAY = 86400


@pytest.mark.parametrize(
    ("count", "text"),
    [(0, "0 B"), (999, "999 B"), (1000, "1 KB"), (144_811_072, "144 MB"), (1_820_000_000, "1.8 GB"), (10**13, "10 TB")],
)
def test_sizes_are_decimal(count, text):
    assert units.size(count) == text


@pytest.mark.parametrize(
    ("number", "text"), [(999, "999"), (22_700, "23K"), (134_515_008, "134.52M"), (7 * 10**9, "7B"), (1.71e9, "1.7B")]
)
def test_parameter_counts(number, text):
    assert units.count(number) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (0.4, "Less than a second ago"),
        (1, "1 second ago"),
        (59.9, "59 seconds ago"),
        (60, "About a minute ago"),
        (-240, "4 minutes from now"),
        (3600, "About an hour ago"),
        (2 * DAY - 1, "47 hours ago"),
        (2 * DAY, "2 days ago"),
        (14 * DAY, "2 weeks ago"),
        (60 * DAY, "2 months ago"),
        (800 * DAY, "2 years ago"),
    ],
)
def test_ages_use_the_largest_unit_that_reads_well(seconds, text):
    assert units.age(seconds) == text


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(0, "0s"), (25e-6, "25µs"), (0.0125, "12.5ms"), (0.1, "100ms"), (10, "10s"), (62.25, "1m2.25s"), (3600, "1h0m0s")],
)
def test_durations_read_as_in_go(seconds, text):
    assert units.duration(seconds) == text
