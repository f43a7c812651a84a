"""Formulas over integers and Booleans, as SMT-LIB text."""

from __future__ import annotations

from typing import NoReturn, TypeVar


class Term:
    """An expression. Python's operators build larger ones."""

    def __init__(self, text: str) -> None:
        self.text = text

    def __bool__(self) -> NoReturn:
        raise TypeError(f"only a solver can decide {self.text}")


class Bool(Term):
    def __and__(self, other: Bool) -> Bool:
        return Bool(call("and", self, other))

    def __or__(self, other: Bool) -> Bool:
        return Bool(call("or", self, other))

    def __invert__(self) -> Bool:
        return Bool(call("not", self))

    def implies(self, *conclusions: Bool) -> Bool:
        return Bool(call("=>", self, all_of(*conclusions)))

    def count(self) -> Int:
        """One if this holds, and otherwise zero."""
        return choose(self, number(1), number(0))


class Int(Term):
    def __add__(self, other: Int | int) -> Int:
        return Int(call("+", self, other))

    def __sub__(self, other: Int | int) -> Int:
        return Int(call("-", self, other))

    def __rsub__(self, other: int) -> Int:
        return Int(call("-", other, self))

    def __mul__(self, factor: int) -> Int:
        return Int(call("*", factor, self))

    def __floordiv__(self, divisor: int) -> Int:
        return Int(call("div", self, divisor))

    def __mod__(self, divisor: int) -> Int:
        return Int(call("mod", self, divisor))

    def __eq__(self, other: Int | int) -> Bool:  # type: ignore[override]
        return same(self, other)

    def __ne__(self, other: Int | int) -> Bool:  # type: ignore[override]
        return ~same(self, other)

    def __lt__(self, other: Int | int) -> Bool:
        return Bool(call("<", self, other))

    def __le__(self, other: Int | int) -> Bool:
        return Bool(call("<=", self, other))

    def __gt__(self, other: Int | int) -> Bool:
        return Bool(call(">", self, other))

    def __ge__(self, other: Int | int) -> Bool:
        return Bool(call(">=", self, other))

    def among(self, *values: int) -> Bool:
        return any_of(*(self == value for value in values))

    def between(self, least: Int | int, most: Int | int) -> Bool:
        return (self >= least) & (self <= most)


TRUE = Bool("true")
FALSE = Bool("false")

T = TypeVar("T", Int, Bool)


def call(function: str, *arguments: Term | int) -> str:
    texts = ((it if isinstance(it, Term) else number(it)).text for it in arguments)
    return f"({function} {' '.join(texts)})"


def number(value: int) -> Int:
    return Int(f"{value:d}" if value >= 0 else f"(- {-value:d})")


def same(left: Term, right: Term | int) -> Bool:
    return Bool(call("=", left, right))


def all_of(*terms: Bool) -> Bool:
    return Bool(call("and", TRUE, TRUE, *terms))


def any_of(*terms: Bool) -> Bool:
    return Bool(call("or", FALSE, FALSE, *terms))


def choose(condition: Bool, then: T, otherwise: T) -> T:
    return type(then)(call("ite", condition, then, otherwise))


def larger(left: Int, right: Int) -> Int:
    return choose(left >= right, left, right)
