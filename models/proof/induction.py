"""Proves a model's theorems for runs of any length."""

from .model import Model, S, Step
from .solvers import Solver
from .terms import Bool, all_of, same


def transition(model: Model[S], step: Step[S], moment: int) -> Bool:
    """`step` leads from the state at `moment` to the next."""
    changed, after = model.state(moment), model.state(moment + 1)
    step.run(changed)
    names = (name for name in after.variables if name != "choice")
    return all_of(
        *changed.conditions, *(same(after.variables[it], getattr(changed, it)) for it in names)
    )


def obligations(model: Model[S]) -> dict[str, Bool]:
    """The formulas that together make the proof. Each must hold for all values."""
    before, after = model.state(0), model.state(1)
    holds = all_of(*model.invariant(before).values())
    still_holds = all_of(*model.invariant(after).values())
    found = {"the invariant holds at the start": all_of(*model.initial(before)).implies(holds)}
    for step in model.steps():
        taken = holds & transition(model, step, 0)
        found[f"{step.name} keeps the invariant"] = taken.implies(still_holds)
    for name, theorem in model.theorems(before).items():
        found[f"the invariant implies that {name}"] = holds.implies(theorem)
    return found


def unproved(model: Model[S], solver: Solver) -> list[str]:
    """The obligations to which `solver` finds an exception."""
    wanted = obligations(model)
    queries = (f"(push 1) (assert {(~it).text}) (check-sat) (pop 1)" for it in wanted.values())
    answers = solver.run([model.state(0), model.state(1)], queries)
    return [name for name, answer in zip(wanted, answers, strict=True) if answer != "unsat"]
