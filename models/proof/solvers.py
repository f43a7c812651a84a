"""Runs z3 and cvc5 on the same SMT-LIB text."""

import subprocess
from collections.abc import Iterable
from dataclasses import dataclass

from . import words
from .model import State

TIME_LIMIT_SECONDS = 120


@dataclass(frozen=True)
class Solver:
    name: str
    arguments: tuple[str, ...]

    def run(self, states: Iterable[State], commands: Iterable[str]) -> list[str]:
        """Declares the variables of `states`, and returns the lines that `commands` print."""
        declarations = (
            f"(declare-const {variable.text} {type(variable).__name__})"
            for state in states
            for variable in state.variables.values()
        )
        script = ["(set-logic ALL)", words.DECLARATION, *declarations, *commands]
        result = subprocess.run(
            [self.name, *self.arguments],
            input="\n".join(script),
            capture_output=True,
            text=True,
            timeout=TIME_LIMIT_SECONDS,
            check=False,
        )
        lines = result.stdout.splitlines()
        if result.returncode != 0 or "(error" in result.stdout or "unknown" in lines:
            raise RuntimeError(f"{self.name} gave no answer:\n{result.stdout}{result.stderr}")
        return lines


SOLVERS = (Solver("z3", ("-in",)), Solver("cvc5", ("--lang=smt2", "--incremental")))
