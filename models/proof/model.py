"""What a protocol's model consists of."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Generic, TypeVar, get_type_hints

from .listing import Orderings
from .terms import Bool, Int, Term


class State:
    """The variables at one moment. A subclass declares them as annotated attributes."""

    choice: Int
    """Free in every step, for whatever that step leaves open."""

    def __init__(self, moment: int) -> None:
        sorts = get_type_hints(type(self))
        self.variables: dict[str, Term] = {
            name: sort(f"{name}.{moment}") for name, sort in sorts.items()
        }
        self.conditions: list[Bool] = []
        vars(self).update(self.variables)

    def when(self, *conditions: Bool) -> None:
        """The step can be taken only if all of these hold."""
        self.conditions.extend(conditions)


S = TypeVar("S", bound=State)


@dataclass(frozen=True)
class Step(Generic[S]):
    """One indivisible action. `run` states its conditions, and assigns what it changes."""

    run: Callable[[S], None]
    label: str | None
    """The listing's name for the lines that it stands for, unless it is the memory's own move."""

    @property
    def name(self) -> str:
        return self.run.__name__


class Model(ABC, Generic[S]):
    """A protocol under the given orderings, and with one of its `faults` if that is given."""

    name: ClassVar[str]
    files: ClassVar[str]
    """The source that the listing must account for, as a glob under `core/src`."""
    faults: ClassVar[tuple[str, ...]]
    counterexamples: ClassVar[dict[str, str]]
    """For each fault and each weaker ordering, the steps of a run that breaks a theorem."""
    state: type[S]

    def __init__(self, orderings: Orderings, fault: str | None = None) -> None:
        self.orderings = orderings
        self.fault = fault

    @abstractmethod
    def initial(self, s: S) -> list[Bool]:
        """What holds at the start."""

    @abstractmethod
    def steps(self) -> list[Step[S]]:
        """Everything that can happen, in any order."""

    @abstractmethod
    def theorems(self, s: S) -> dict[str, Bool]:
        """What holds in every state that can be reached."""

    @abstractmethod
    def invariant(self, s: S) -> dict[str, Bool]:
        """Why: it holds at the start, every step keeps it, and the theorems follow from it."""

    @abstractmethod
    def witnesses(self, s: S) -> dict[str, tuple[str, Bool]]:
        """Hard cases, each with a run that reaches it, so that no assumption rules them out."""
