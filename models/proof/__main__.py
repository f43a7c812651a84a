"""Checks the proof, and then that it could have failed."""

import sys
from collections.abc import Iterator
from functools import partial

from . import induction, runs
from .cell import Cell
from .gate import Gate
from .listing import Listing, altered, read_sources
from .model import Model, S
from .solvers import SOLVERS
from .terms import Bool

Failures = Iterator[str]


def tie(model: Model[S], listing: Listing) -> Failures:
    """The listing is core's source, and its labels are the model's."""
    sources = read_sources(model.files)
    for mismatch in listing.mismatches(sources):
        yield f"{mismatch}: bring models/proof/{model.name}.listing and its model up to date"
    labels = {step.label for step in model.steps() if step.label}
    for label in sorted(labels ^ listing.labels()):
        yield f"`{label}` must be both a step and a label in the listing"
    copies = list(altered(sources))
    if not all(any(listing.mismatches(copy)) for copy in copies):
        yield "the listing also matches altered source"
    print(f"  source: {len(model.orderings.by_label)} atomic operations, {len(copies)} alterations")


def prove(model: Model[S]) -> Failures:
    for name in model.theorems(model.state(0)):
        print(f"  theorem: {name}")
    total = len(induction.obligations(model))
    for solver in SOLVERS:
        unproved = induction.unproved(model, solver)
        print(f"  {solver.name}: {total - len(unproved)} of {total} obligations hold")
        yield from (f"{solver.name} cannot show that {name}" for name in unproved)


def meet_assumptions(model: Model[S]) -> Failures:
    """Runs from the start reach each hard case, and between them take every step."""

    def case(name: str, s: S) -> Bool:
        return model.witnesses(s)[name][1]

    untaken = {step.name for step in model.steps()}
    for name, (run, _) in model.witnesses(model.state(0)).items():
        if runs.reaches(model, run, partial(case, name)):
            print(f"  reached: {name}")
            untaken -= set(run.split())
        else:
            yield f"the run does not show that {name}"
    yield from (f"no run takes the step {name}" for name in sorted(untaken))


def refute(name: str, mutant: Model[S]) -> Failures:
    """The proof fails, and not for want of a better invariant: a run breaks a theorem."""

    def breaks(theorem: str, s: S) -> Bool:
        return ~mutant.theorems(s)[theorem]

    if not all(induction.unproved(mutant, solver) for solver in SOLVERS):
        yield f"the proof survives the mutant `{name}`"
    run = mutant.counterexamples.get(name, "")
    for theorem in mutant.theorems(mutant.state(0)):
        if runs.reaches(mutant, run, partial(breaks, theorem)):
            print(f"  mutant `{name}` refutes: {theorem}")
            return
    yield f"the mutant `{name}` needs a counterexample"


def check(protocol: type[Model[S]]) -> Failures:
    print(protocol.name)
    listing = Listing(protocol.name)
    orderings = listing.orderings()
    model = protocol(orderings)
    yield from tie(model, listing)
    yield from prove(model)
    yield from meet_assumptions(model)
    for name, weakened in orderings.weakened():
        yield from refute(name, protocol(weakened))
    for fault in protocol.faults:
        yield from refute(fault, protocol(orderings, fault))


def main() -> int:
    failures = [*check(Cell), *check(Gate)]
    for failure in failures:
        print(f"error: {failure}", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
