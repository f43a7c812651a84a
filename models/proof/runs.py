"""Checks runs of a model from its start: counterexamples, and witnesses that it is not vacuous."""

from collections.abc import Callable

from .induction import transition
from .model import Model, S
from .solvers import SOLVERS
from .terms import Bool, all_of


def reaches(model: Model[S], run: str, goal: Callable[[S], Bool]) -> bool:
    """Whether every solver finds values with which the steps named in `run` end in `goal`."""
    steps = {step.name: step for step in model.steps()}
    moves = [transition(model, steps[name], moment) for moment, name in enumerate(run.split())]
    states = [model.state(moment) for moment in range(len(moves) + 1)]
    formula = all_of(*model.initial(states[0]), *moves, goal(states[-1]))
    query = [f"(assert {formula.text}) (check-sat)"]
    return all(solver.run(states, query) == ["sat"] for solver in SOLVERS)
