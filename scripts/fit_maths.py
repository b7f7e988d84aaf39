"""Fits the polynomials of the maths functions, and prints src/passes/maths/coefficients.hpp."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import groupby, pairwise
from typing import Any

from mpmath import mp

mp.prec = 240
Real = Any  # an mpmath number
Curve = Callable[[Real], Real]
SINGLE, DOUBLE = 24, 53  # significant bits


@dataclass
class Fit:
    """The polynomial that minimises the greatest weighted error against `target`, for each precision."""

    name: str
    comment: str
    target: Curve
    weight: Curve
    intervals: dict[int, tuple[Real, Real]]
    terms: dict[int, int]


def rounded(value: Real, bits: int) -> Real:
    with mp.workprec(bits):
        return +value


def horner(coefficients: list[Real], x: Real) -> Real:
    total = mp.zero
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


def greatest(values: list[Real], among: list[int]) -> Real:
    return max(values[i] for i in among)


def remez(samples: list[tuple[Real, Real, Real]], known: list[Real], terms: int) -> list[Real]:
    """Completes the known low coefficients, on samples of (x, target, weight)."""
    free = range(len(known), terms)
    chosen = [(2 * k + 1) * len(samples) // (2 * len(free) + 2) for k in range(len(free) + 1)]
    signs = [mp.sign(x) ** len(known) for x, _, _ in samples]
    for _ in range(40):
        points = [samples[i] for i in chosen]
        rows = [[x**k for k in free] + [(-1) ** i * signs[chosen[i]] / w] for i, (x, _, w) in enumerate(points)]
        *solved, level = mp.lu_solve(mp.matrix(rows), mp.matrix([y - horner(known, x) for x, y, _ in points]))
        errors = [(horner(known + solved, x) - y) * w * sign for (x, y, w), sign in zip(samples, signs, strict=True)]
        sizes = [abs(error) for error in errors]
        if max(sizes) < 1.01 * abs(level):
            break
        runs = groupby(range(len(samples)), [error > 0 for error in errors].__getitem__)
        chosen = [max(run, key=sizes.__getitem__) for _, run in runs]
        while len(chosen) > len(free) + 1:
            # Dropping an end, or two neighbours, keeps the signs alternating.
            options = [[chosen[0]], [chosen[-1]]]
            if len(chosen) > len(free) + 2:
                options += [list(pair) for pair in pairwise(chosen)]
            dropped = min(options, key=partial(greatest, sizes))
            chosen = [i for i in chosen if i not in dropped]
    return [*known, *solved]


def solve(fit: Fit, bits: int) -> tuple[list[Real], Real]:
    """Rounds the low coefficients one at a time, so that the others make up for it. Also gives the error."""
    low, high = fit.intervals[bits]
    count = 600
    grid = [low + (high - low) * (1 - mp.cospi((i + mp.mpf(0.5)) / count)) / 2 for i in range(count)]
    samples = [(x, fit.target(x), fit.weight(x)) for x in grid]
    result: list[Real] = []
    for fixed in range(min(fit.terms[bits], 4)):
        result = [rounded(value, bits) for value in remez(samples, result[:fixed], fit.terms[bits])]
    return result, max(abs(horner(result, x) - y) * w for x, y, w in samples)


def both(low: Real, high: Real) -> dict[int, tuple[Real, Real]]:
    return {SINGLE: (low, high), DOUBLE: (low, high)}


def tail(a: Real) -> Real:
    """The chance that a normal variable exceeds a."""
    return mp.erfc(a / mp.sqrt(2)) / 2


# Rounding in the reduction lets an argument stray a little past its ideal interval.
HALF_STEP = 1.001 * mp.ln2 / 2
ANGLE_SQUARED = (1.01 * mp.pi / 4) ** 2
FITS = [
    Fit(
        "exp_series",
        "(exp(r) - 1 - r) / r^2 for |r| <= log(2) / 2",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: abs(r**2 / mp.expm1(r)),
        both(-HALF_STEP, HALF_STEP),
        {SINGLE: 5, DOUBLE: 11},
    ),
    Fit(
        "exp2_series",
        "(2^r - 1) / r for |r| <= 1/2, with the error counted against 2^r",
        lambda r: (2**r - 1) / r,
        lambda r: abs(r) / 2**r,
        both(-0.5, 0.5),
        {SINGLE: 5, DOUBLE: 11},
    ),
    Fit(
        "sin_series",
        "(sin(r) - r) / r^3 in powers of r^2, for |r| <= pi / 4",
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        both(0, ANGLE_SQUARED),
        {SINGLE: 3, DOUBLE: 6},
    ),
    Fit(
        "cos_series",
        "(cos(r) - 1) / r^2 in powers of r^2, for |r| <= pi / 4",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        both(0, ANGLE_SQUARED),
        {SINGLE: 4, DOUBLE: 7},
    ),
    Fit(
        "erf_series",
        "log2(erfc(a)) / a, until erf(a) rounds to 1",
        lambda a: mp.log(mp.erfc(a), 2) / a,
        lambda a: mp.ln2 * a * mp.erfc(a) / mp.erf(a),
        {SINGLE: (0, 4), DOUBLE: (0, 6)},
        {SINGLE: 8, DOUBLE: 24},
    ),
    Fit(
        "gelu_series",
        "log2(erfc(a / sqrt 2)) / a, until gelu(a) rounds to a",
        lambda a: mp.log(2 * tail(a), 2) / a,
        lambda a: mp.ln2 * a * tail(a) * max(a, 1 / (1 - tail(a))),
        {SINGLE: (0, 6), DOUBLE: (0, 9)},
        {SINGLE: 8, DOUBLE: 23},
    ),
]


def crossing(series: list[Real], level: int) -> Real:
    """Where a series(a) reaches the level. It must fall all the way there."""
    step = mp.mpf(1) / 64
    a = mp.zero
    while (here := a * horner(series, a)) > level:
        a += step
        if a * horner(series, a) >= here:
            raise ValueError(f"the series turns at {float(a)}: try another number of terms")
    return mp.findroot(lambda x: x * horner(series, x) - level, (a - step, a), solver="anderson")


def parts(value: Real, bits: int, count: int) -> list[Real]:
    """Numbers of the given precision that add up to the value."""
    result: list[Real] = []
    for _ in range(count):
        result.append(rounded(value - sum(result), bits))
    return result


def listed(values: list[Real]) -> str:
    return "{" + ", ".join(repr(float(value)) for value in values) + "}"


def declare(name: str, comment: str, values: dict[int, list[Real]]) -> None:
    print(f"// {comment}\ninline constexpr Table {name}{{{listed(values[SINGLE])}, {listed(values[DOUBLE])}}};\n")


def main() -> None:
    print("#pragma once\n\n// Generated: python scripts/fit_maths.py | clang-format-19")
    print("// Series start with the constant term. Errors are weighted by their effect on the function.\n")
    print('#include "passes/maths/term.hpp"\n\nnamespace tegula::passes::maths {\n')
    series = {}
    for fit in FITS:
        solved = {bits: solve(fit, bits) for bits in (SINGLE, DOUBLE)}
        series[fit.name] = {bits: coefficients for bits, (coefficients, _) in solved.items()}
        errors = " and ".join(f"{float(error):.1e}" for _, error in solved.values())
        declare(fit.name, f"{fit.comment}. Errors: {errors}.", series[fit.name])

    levels = {SINGLE: -126, DOUBLE: -1022}
    limits = {bits: [rounded(crossing(series["gelu_series"][bits], level), bits)] for bits, level in levels.items()}
    declare("gelu_limit", "Where a gelu_series(a) falls to the least normal exponent.", limits)
    for name, value in ("log_of_two", mp.ln2), ("log2_of_e", 1 / mp.ln2), ("log10_of_e", 1 / mp.ln10):
        declare(name, "In two parts.", {bits: parts(value, bits, 2) for bits in levels})
    declare("two_thirds", "In two parts.", {bits: parts(mp.mpf(2) / 3, bits, 2) for bits in levels})
    declare("half_pi", "In three parts.", {bits: parts(mp.pi / 2, bits, 3) for bits in levels})

    with mp.workprec(1400):
        digits = {
            bits: [mp.floor(mp.ldexp(2 / mp.pi, bits * (i + 1))) % 2**bits for i in range(count)]
            for bits, count in ((SINGLE, 9), (DOUBLE, 23))
        }
    declare("two_over_pi", "The digits of 2 / pi, in base 2^24 and in base 2^53.", digits)
    print("}  // namespace tegula::passes::maths")


if __name__ == "__main__":
    main()
