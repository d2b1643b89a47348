"""Finite fields. An element is a number whose digits in the prime's base are its coefficients."""

from functools import cache

import numpy as np

from armwise.stats.moments import Indices


def prime_power(number: int) -> tuple[int, int] | None:
    """The prime and its exponent, if `number` is a power of one."""
    if number < 2:
        return None
    prime = next(divisor for divisor in range(2, number + 1) if number % divisor == 0)
    exponent = digits_for(number, prime)
    return (prime, exponent) if prime**exponent == number else None


def digits_for(count: int, base: int) -> int:
    """How many digits tell `count` things apart."""
    return next(digits for digits in range(count + 1) if base**digits >= count)


def digits(order: int) -> Indices:
    """A row of coefficients for each element, the constant first."""
    prime, degree = _factored(order)
    return np.asarray(np.arange(order)[:, None] // prime ** np.arange(degree) % prime)


@cache
def sums(order: int) -> Indices:
    prime, _ = _factored(order)
    table = np.zeros((order, order), dtype=np.intp)
    for place, digit in enumerate(digits(order).T):
        table += (digit[:, None] + digit) % prime * prime**place
    return table


def differences(order: int) -> Indices:
    return sums(order)[:, np.argmin(sums(order), axis=1)]


def products(order: int) -> Indices:
    cycle = powers(order)
    logarithm = np.argsort(cycle)
    return np.pad(cycle[(logarithm[:, None] + logarithm) % (order - 1)], ((1, 0), (1, 0)))


@cache
def powers(order: int) -> Indices:
    """Every element but zero, as the powers of x under the first primitive polynomial."""
    prime, degree = _factored(order)
    coefficients = digits(order)
    shifted = np.pad(coefficients[:, :-1], ((0, 0), (1, 0)))
    for remainder in coefficients[coefficients[:, 0] > 0]:
        times_x = (shifted + coefficients[:, -1:] * remainder) % prime @ prime ** np.arange(degree)
        cycle = [1]
        while (following := int(times_x[cycle[-1]])) != 1:
            cycle.append(following)
        if len(cycle) == order - 1:
            break
    return np.array(cycle)


def _factored(order: int) -> tuple[int, int]:
    if (factored := prime_power(order)) is None:
        raise ValueError(f"No field has {order} elements.")
    return factored
