"""`usize` arithmetic, for every word size at once."""

from .terms import Bool, Int, choose

HALF = Int("half")
"""Half the number of values in a word: 2**31 or 2**63 in practice, and any from 2 up here."""

WORDS = HALF * 2
MAX = WORDS - 1

DECLARATION = "(declare-const half Int) (assert (>= half 2))"


def is_word(value: Int) -> Bool:
    return value.between(0, MAX)


def wrapping_add(word: Int, other: Int | int) -> Int:
    total = word + other
    return choose(total > MAX, total - WORDS, total)


def wrapping_sub(word: Int, other: Int | int) -> Int:
    rest = word - other
    return choose(rest < 0, rest + WORDS, rest)
