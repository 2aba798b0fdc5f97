import numpy as np
import pytest

from jaxreplica.numerics.search import ascending, first_true, greatest, sort

CHOICES = np.array([-np.inf, -2.0, -0.5, 0.0, 0.5, 3.0, np.inf])


def draws(size):
    return np.random.default_rng(size).choice(CHOICES, (20, size))


@pytest.mark.parametrize("size", [0, 1, 2, 9])
def test_the_order_is_that_of_a_stable_sort(size):
    for values in draws(size):
        np.testing.assert_array_equal(ascending(values), np.argsort(values, kind="stable"))
        np.testing.assert_array_equal(sort(values), np.sort(values))


def test_nan_comes_last_and_is_not_lost():
    np.testing.assert_array_equal(sort(np.array([np.nan, 2.0, np.nan, 1.0])), [1.0, 2.0, np.nan, np.nan])


def test_the_greatest_are_distinct_even_where_they_are_equal():
    for values in [*draws(6), np.full(6, -np.inf)]:
        np.testing.assert_array_equal(greatest(values, 4), np.argsort(-values, kind="stable")[:4])


def test_the_first_true_entries_are_padded():
    for values in draws(6):
        np.testing.assert_array_equal(first_true(values > 0, 3), [*np.flatnonzero(values > 0), -1, -1, -1][:3])
