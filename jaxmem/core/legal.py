"""Which sizes a script takes, learned from those at which its own assertion or reshape failed."""

import math
import re
from collections.abc import Collection, Sequence

LARGEST = 2**30
_FINEST = 32  # neighbouring round values differ by at most one part in this many
_SIZE_ERROR = re.compile(r"(Assertion|Type|Value|ZeroDivision|Index|Einops|InconclusiveDim)\w*:?")


def is_about_size(error: str | None) -> bool:
    return _SIZE_ERROR.match(error or "") is not None


def round_values(step: int = 1) -> list[int]:
    """Multiples of `step`: each at first, and then those with more and more factors of two."""
    values, unit = list(range(step, _FINEST * step, step)), step
    while unit * _FINEST < LARGEST:
        values += range(_FINEST * unit, min(2 * _FINEST * unit, LARGEST), unit)
        unit *= 2
    return values


def likely_legal(
    legal: Collection[int], illegal: Collection[int], numbers: Collection[int]
) -> tuple[Sequence[int], str]:
    """The values of the simplest rule that tells the two apart, and its words.

    `numbers` are those that the script and its errors name. One may be the total to divide.
    """
    common = math.gcd(*legal)
    steps = [step for step in divisors(common) if all(value % step for value in illegal)]
    if steps:
        # The more factors it has, the surer it is; but it must not pass over much memory.
        step = max((it for it in steps if it <= min(illegal) // _FINEST), default=steps[0])
        return sorted({*round_values(step), *legal}), f"multiples of {step}"
    totals = {a * b for a in numbers for b in (1, *numbers) if 0 < a * b <= LARGEST}
    for total in sorted(totals, key=lambda total: (total not in numbers, total)):
        if (
            total > max(legal)
            and total % math.lcm(*legal) == 0
            and all(total % it for it in illegal)
        ):
            return divisors(total), f"divisors of {total}"
    doubled = {common << bits for bits in range(30)}
    ceiling = min((it for it in illegal if it in doubled and it > max(legal)), default=LARGEST)
    values = {it for it in doubled if it < ceiling and it not in illegal}
    return sorted({*values, *legal}), f"{common} times a power of two"


def divisors(number: int) -> list[int]:
    low = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*low, *(number // n for n in low)})
