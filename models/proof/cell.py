"""The cell: no reader touches a freed table.

The model follows one arbitrary capture on one arbitrary lane, and counts that lane's other readers.
Other lanes write nothing that this one reads, so they appear only as delay between the writer's
steps. The lock makes all writers one, with one view. A table is named by its generation, and is
freed at the earliest moment, as the lock is released. Every generation has a table here, since a
disabled one is only touched less.
"""

from enum import IntEnum, auto
from typing import ClassVar

from .model import Model, State, Step
from .terms import TRUE, Bool, Int, all_of, choose, larger, number
from .words import HALF, is_word, wrapping_add, wrapping_sub

READER = 2

NO_GRACE_WAIT = "no grace wait"
FLIP_BEFORE_SWAP = "flip before swap"
PUBLISH_AFTER_STOP = "publish after stop"

PUBLISH = "build swap flip subtract wait free"
CAPTURE = "peek enter load touch leave"


class Reader(IntEnum):
    """The followed reader's latest step."""

    NEW = auto()
    PEEKED = auto()
    ENTERED = auto()
    LOADED = auto()
    TOUCHED = auto()
    LEFT = auto()


class Writer(IntEnum):
    """The latest step of whoever holds the lock."""

    IDLE = auto()
    BUILT = auto()
    SWAPPED = auto()
    FLIPPED = auto()
    WAITING = auto()
    WAITED = auto()


class CellState(State):
    # The cell.
    current: Int
    entered: Int
    left_0: Int
    left_1: Int
    newest: Int  # `Writer::number`
    next_phase: Int  # `Writer::phase`
    closed: Bool

    # The writer's locals, and the value of `left[phase]` that its next load returns.
    writer: Int
    phase: Int
    readers: Int
    visible: Int

    # The followed reader's locals, and how many others are inside each phase.
    reader: Int
    ticket: Int
    table: Int
    others_0: Int
    others_1: Int

    # Views of the writers: the oldest `current` that may be loaded, and the newest table whose
    # building happens before.
    reader_floor: Int
    reader_built: Int
    entered_floor: Int
    entered_built: Int

    # Views of the reader: whether its touch happens before.
    left_0_knows: Bool
    left_1_knows: Bool
    visible_knows: Bool
    writer_knows: Bool

    # History.
    freed: Int  # Every table up to this one.
    at_close: Int
    wrapped: Bool

    def left(self, phase: Int) -> Int:
        return choose(phase == 0, self.left_0, self.left_1)

    def set_left(self, phase: Int, value: Int) -> None:
        self.left_0 = choose(phase == 0, value, self.left_0)
        self.left_1 = choose(phase == 0, self.left_1, value)

    def left_knows(self, phase: Int) -> Bool:
        return choose(phase == 0, self.left_0_knows, self.left_1_knows)

    def others(self, phase: Int) -> Int:
        return choose(phase == 0, self.others_0, self.others_1)

    def add_others(self, phase: Int, change: int) -> None:
        self.others_0 = choose(phase == 0, self.others_0 + change, self.others_0)
        self.others_1 = choose(phase == 0, self.others_1, self.others_1 + change)

    def inside(self, phase: Int) -> Int:
        followed = self.reader.between(Reader.ENTERED, Reader.TOUCHED) & (self.ticket == phase)
        return self.others(phase) + followed.count()

    def take_ticket(self) -> Int:
        phase = self.entered % 2
        # The one assumption: a phase never holds as many readers at once as its counter has values.
        self.when(self.inside(phase) + 1 < HALF)
        before, self.entered = self.entered, wrapping_add(self.entered, READER)
        self.wrapped |= self.entered < before
        return phase

    def return_ticket(self, phase: Int) -> None:
        self.set_left(phase, wrapping_add(self.left(phase), READER))

    def load_current(self) -> Int:
        self.when(self.choice.between(self.reader_floor, self.current))
        self.reader_floor = self.choice
        return self.choice

    def catch_up(self) -> None:
        self.visible, self.visible_knows = self.left(self.phase), self.left_knows(self.phase)


class Cell(Model[CellState]):
    name = "cell"
    files = "cell/**/*.rs"
    faults = (NO_GRACE_WAIT, FLIP_BEFORE_SWAP, PUBLISH_AFTER_STOP)
    counterexamples: ClassVar = {
        "Relaxed enter": f"peek {PUBLISH} enter load",
        "Relaxed flip": f"peek {PUBLISH} enter load",
        "Relaxed load": "peek enter build swap load",
        "Relaxed swap": "peek enter build swap load",
        "Relaxed leave": f"{CAPTURE} {PUBLISH}",
        "Relaxed wait": f"{CAPTURE} {PUBLISH}",
        NO_GRACE_WAIT: f"peek enter load {PUBLISH}",
        FLIP_BEFORE_SWAP: "build flip subtract wait peek enter load swap free",
        PUBLISH_AFTER_STOP: "close build swap",
    }
    state = CellState

    def theorems(self, s: CellState) -> dict[str, Bool]:
        about_to_touch = s.reader == Reader.LOADED
        touched = s.reader >= Reader.TOUCHED
        all_left = (s.writer == Writer.WAITING) & (s.inside(s.phase) == 0)
        return {
            "no reader touches a freed table": about_to_touch.implies(s.table > s.freed),
            "a table's building happens before every touch": about_to_touch.implies(
                s.reader_built >= s.table
            ),
            "every touch happens before the table's free": (touched & (s.table <= s.freed)).implies(
                s.writer_knows
            ),
            "a writer waits only for readers that entered before its flip": all_left.implies(
                s.left(s.phase) == 0
            ),
            "nothing is published after close": s.closed.implies(s.current == s.at_close),
        }

    def initial(self, s: CellState) -> list[Bool]:
        ones = (s.current, s.newest, s.reader_floor, s.reader_built)
        zeros = (s.left_1, s.next_phase, s.others_0, s.others_1, s.freed)
        unset = (s.closed, s.wrapped, s.left_0_knows, s.left_1_knows, s.writer_knows)
        return [
            # `COUNTER_START` is any even word.
            all_of(is_word(s.entered), s.entered % 2 == 0, s.left_0 == s.entered),
            all_of(s.writer == Writer.IDLE, s.reader == Reader.NEW),
            *(it == 1 for it in (*ones, s.entered_floor, s.entered_built)),
            *(it == 0 for it in zeros),
            *(~it for it in unset),
        ]

    def steps(self) -> list[Step[CellState]]:
        return [
            Step(self.peek, "peek"),
            Step(self.enter, "enter"),
            Step(self.load, "load"),
            Step(self.touch, "touch"),
            Step(self.leave, "leave"),
            Step(self.another_enters, "enter"),
            Step(self.another_leaves, "leave"),
            Step(self.build, "build"),
            Step(self.swap, "swap"),
            Step(self.flip, "flip"),
            Step(self.subtract, "subtract"),
            Step(self.leaving_becomes_visible, None),
            Step(self.wait, "wait"),
            Step(self.free, "free"),
            Step(self.close, "close"),
        ]

    def peek(self, s: CellState) -> None:
        s.when(s.reader == Reader.NEW)
        self.learn_from_current(s, "peek", s.load_current())
        s.reader = number(Reader.PEEKED)

    def enter(self, s: CellState) -> None:
        s.when(s.reader == Reader.PEEKED)
        s.ticket = s.take_ticket()
        acquires = self.orderings.acquires("enter")
        s.reader_floor = choose(acquires, larger(s.reader_floor, s.entered_floor), s.reader_floor)
        s.reader_built = choose(acquires, larger(s.reader_built, s.entered_built), s.reader_built)
        s.reader = number(Reader.ENTERED)

    def load(self, s: CellState) -> None:
        s.when(s.reader == Reader.ENTERED)
        s.table = s.load_current()
        self.learn_from_current(s, "load", s.table)
        s.reader = number(Reader.LOADED)

    def learn_from_current(self, s: CellState, label: str, loaded: Int) -> None:
        paired = self.orderings.acquires(label) & self.orderings.releases("swap")
        s.reader_built = choose(paired, larger(s.reader_built, loaded), s.reader_built)

    def touch(self, s: CellState) -> None:
        s.when(s.reader == Reader.LOADED)
        s.reader = number(Reader.TOUCHED)

    def leave(self, s: CellState) -> None:
        s.when(s.reader == Reader.TOUCHED)
        s.return_ticket(s.ticket)
        s.left_0_knows |= self.orderings.releases("leave") & (s.ticket == 0)
        s.left_1_knows |= self.orderings.releases("leave") & (s.ticket == 1)
        s.reader = number(Reader.LEFT)

    def another_enters(self, s: CellState) -> None:
        s.add_others(s.take_ticket(), 1)

    def another_leaves(self, s: CellState) -> None:
        s.when(s.choice.among(0, 1), s.others(s.choice) > 0)
        s.return_ticket(s.choice)
        s.add_others(s.choice, -1)

    def advance(self, s: CellState, to: Writer) -> None:
        """Moves the writer on, from the step that its program has before `to`."""
        program = list(Writer)
        if self.fault == FLIP_BEFORE_SWAP:
            program.remove(Writer.SWAPPED)
            program.append(Writer.SWAPPED)
        s.when(s.writer == program[program.index(to) - 1])
        s.writer = number(to)

    def build(self, s: CellState) -> None:
        self.advance(s, Writer.BUILT)
        s.when(TRUE if self.fault == PUBLISH_AFTER_STOP else ~s.closed)
        s.newest, s.phase, s.next_phase = s.newest + 1, s.next_phase, 1 - s.next_phase

    def swap(self, s: CellState) -> None:
        self.advance(s, Writer.SWAPPED)
        s.current = s.newest

    def flip(self, s: CellState) -> None:
        self.advance(s, Writer.FLIPPED)
        s.readers, s.entered = s.entered - s.entered % 2, 1 - s.phase
        releases = self.orderings.releases("flip")
        s.entered_floor = choose(releases, s.current, s.entered_floor)
        s.entered_built = choose(releases, s.newest, s.entered_built)

    def subtract(self, s: CellState) -> None:
        self.advance(s, Writer.WAITING)
        s.set_left(s.phase, wrapping_sub(s.left(s.phase), s.readers))
        s.writer_knows |= self.orderings.acquires("subtract") & s.left_knows(s.phase)
        s.catch_up()

    def leaving_becomes_visible(self, s: CellState) -> None:
        """Until then the writer loads a stale value, though none older than its own write."""
        s.when(s.writer == Writer.WAITING)
        s.catch_up()

    def wait(self, s: CellState) -> None:
        """The load that ends the loop. Those before it change nothing that is needed."""
        self.advance(s, Writer.WAITED)
        s.when(TRUE if self.fault == NO_GRACE_WAIT else s.visible == 0)
        s.writer_knows |= self.orderings.acquires("wait") & s.visible_knows

    def free(self, s: CellState) -> None:
        self.advance(s, Writer.IDLE)
        s.freed = s.newest - 1

    def close(self, s: CellState) -> None:
        s.when(s.writer == Writer.IDLE, ~s.closed)
        s.closed, s.at_close = TRUE, s.current

    def invariant(self, s: CellState) -> dict[str, Bool]:
        now = s.entered % 2
        old = 1 - now
        idle, waiting = s.writer == Writer.IDLE, s.writer == Writer.WAITING
        draining = s.writer.among(Writer.FLIPPED, Writer.WAITING)
        has_left = s.reader == Reader.LEFT

        def settled(phase: Int) -> Int:
            """`left[phase]` once those inside have left."""
            return wrapping_add(s.left(phase), s.inside(phase) * READER)

        return {
            "ranges": all_of(
                *(is_word(it) for it in (s.entered, s.left_0, s.left_1)),
                *(it >= 0 for it in (s.others_0, s.others_1)),
                *(s.inside(it) < HALF for it in (now, old)),
                s.writer.among(*Writer),
                s.reader.among(*Reader),
                (s.reader >= Reader.ENTERED).implies(s.ticket.among(0, 1)),
            ),
            "generations follow the writer's program": all_of(
                s.current == s.newest - (s.writer == Writer.BUILT).count(),
                s.freed == s.newest - 2 + idle.count(),
                s.entered_floor == s.current - (s.writer == Writer.SWAPPED).count(),
                s.closed.implies(idle, s.current == s.at_close),
            ),
            "phases follow the writer's program": all_of(
                s.next_phase == choose(s.writer.among(Writer.BUILT, Writer.SWAPPED), old, now),
                (~idle).implies(s.phase == 1 - s.next_phase),
            ),
            "the counters differ by the readers inside": all_of(
                settled(now) == s.entered - now,
                settled(old) == choose(s.writer == Writer.FLIPPED, s.readers, number(0)),
                (~draining).implies(s.inside(old) == 0),
            ),
            "even a stale zero means that the old phase is empty": (
                waiting & (s.visible == 0)
            ).implies(s.inside(old) == 0, (has_left & (s.ticket == old)).implies(s.visible_knows)),
            "the touch is known only from leaving": all_of(
                has_left.implies(s.left_knows(s.ticket)),
                (s.left_0_knows | s.left_1_knows | s.writer_knows).implies(has_left),
                (waiting & s.visible_knows).implies(has_left),
            ),
            "a reader has the table that it loaded": (s.reader >= Reader.LOADED).implies(
                s.table == s.reader_floor, s.reader_built >= s.table
            ),
            "until a writer has waited for it, a reader can load nothing freed": (
                (s.reader >= Reader.ENTERED) & ~s.writer_knows
            ).implies(
                s.reader_floor > s.freed,
                choose(s.ticket == now, s.reader_floor >= s.entered_floor, draining),
            ),
        }

    def witnesses(self, s: CellState) -> dict[str, tuple[str, Bool]]:
        return {
            "a touched table is freed, and the cell closed": (
                f"{CAPTURE} {PUBLISH} close",
                s.table == s.freed,
            ),
            "a reader loads a table that was swapped out": (
                "peek enter build swap flip load",
                s.table < s.current,
            ),
            "a reader enters in a phase's second use": (
                f"{PUBLISH} {PUBLISH} {CAPTURE} {PUBLISH}",
                (s.ticket == 0) & (s.table == 3),
            ),
            "three readers are waited for, across the wrap of a 32-bit counter": (
                "another_enters another_enters peek enter build swap flip subtract load touch leave"
                " another_leaves another_leaves leaving_becomes_visible wait free",
                s.wrapped & (HALF == 2**31),
            ),
            "the writer sees a stale count": (
                "another_enters build swap flip subtract another_leaves",
                s.visible != s.left(s.phase),
            ),
        }
