"""The gate: the drain is reported exactly when the last admitted call has left.

The model follows one arbitrary call on one arbitrary lane, and one arbitrary waiter. It counts the
other calls, and the other lanes, which close in any order. Only the followed lane has its counter.
Of the others it assumes what the first theorem shows of this one, whatever they do: that the
counter tells open from closed, and gives `close` the number of calls inside.
"""

from enum import IntEnum, auto
from typing import ClassVar

from .model import Model, State, Step
from .terms import FALSE, TRUE, Bool, Int, all_of, choose, number, same
from .words import HALF, MAX, is_word, wrapping_add, wrapping_sub

CALL = 2
BIAS = MAX

LOST_WAKE_UP = "a lost wake-up"

CLOSE = "begin close_lane unbias"
ANOTHER_IS_LAST = (
    f"enter neighbour_enters {CLOSE} exit count_down"
    " neighbour_exits another_counts_down another_finishes poll"
)


class Call(IntEnum):
    """Where the followed call is."""

    NEW = auto()
    REFUSED = auto()
    INSIDE = auto()
    OWING = auto()  # It has left a closed lane, and has yet to count down.
    FINISHING = auto()  # It counted down to zero, and has yet to take the lock.
    GONE = auto()


class Closer(IntEnum):
    """Where the first `close` is. A later one does nothing."""

    IDLE = auto()
    LOCKED = auto()
    DONE = auto()


class Waiter(IntEnum):
    AWAKE = auto()
    UNLOCKED = auto()  # Only under the fault: it has checked, and has yet to register.
    ASLEEP = auto()
    READY = auto()


class GateState(State):
    # The gate.
    calls: Int
    remaining: Int
    drained: Bool

    closer: Int
    admitted: Int
    call: Int
    waiter: Int

    # The other calls, by where they are, and the other lanes that are open.
    neighbours: Int
    in_open_lanes: Int
    in_closed_lanes: Int
    owing: Int
    finishing: Int
    open_lanes: Int

    # Views: whether the followed call's work happens before.
    calls_knows: Bool
    remaining_knows: Bool
    lock_knows: Bool
    closer_knows: Bool
    finisher_knows: Bool
    waiter_knows: Bool

    # History.
    lane_closed: Bool
    reports: Int
    wrapped: Bool

    def in_lane(self) -> Int:
        return self.neighbours + (self.call == Call.INSIDE).count()

    def uncounted(self) -> Int:
        """Calls that are inside lanes which are still open."""
        return self.in_open_lanes + choose(self.lane_closed, number(0), self.in_lane())

    def debt(self) -> Int:
        """Calls that `close` has counted, and that have yet to count down."""
        here = choose(self.lane_closed, self.in_lane(), number(0))
        return here + self.in_closed_lanes + self.owing + (self.call == Call.OWING).count()

    def finishers(self) -> Int:
        return self.finishing + (self.call == Call.FINISHING).count()

    def has_room(self) -> Bool:
        """The one assumption: calls in flight, with those that `close` counted, fit a counter."""
        return self.admitted + self.uncounted() + 1 < HALF

    def enter_lane(self) -> Bool:
        """Returns whether the call is admitted."""
        is_open = self.calls % 2 == 0
        self.when(is_open.implies(self.has_room()))
        before, self.calls = self.calls, wrapping_add(self.calls, CALL)
        self.wrapped |= self.calls < before
        return is_open

    def exit_lane(self) -> Bool:
        """Returns whether the call must count down."""
        is_closed = self.calls % 2 != 0
        self.calls = wrapping_sub(self.calls, CALL)
        return is_closed

    def count_down(self) -> Bool:
        """Returns whether the call was the last."""
        last = self.remaining == 1
        self.remaining = wrapping_sub(self.remaining, 1)
        return last

    def finish_if(self, finishes: Bool) -> None:
        self.drained |= finishes
        self.reports += finishes.count()
        woken = finishes & (self.waiter == Waiter.ASLEEP)
        self.waiter = choose(woken, number(Waiter.AWAKE), self.waiter)

    def take_lock(self) -> None:
        """Only `close` holds the lock for more than one step."""
        self.when(self.closer != Closer.LOCKED)


class Gate(Model[GateState]):
    name = "gate"
    files = "gate.rs"
    faults = (LOST_WAKE_UP,)
    counterexamples: ClassVar = {
        "Relaxed exit": f"enter exit {CLOSE} poll",
        "Relaxed close": f"enter exit {CLOSE} poll",
        "Relaxed unbias": "enter begin close_lane exit count_down unbias poll",
        "Acquire count_down": ANOTHER_IS_LAST,
        "Release count_down": ANOTHER_IS_LAST,
        "Relaxed count_down": ANOTHER_IS_LAST,
        LOST_WAKE_UP: f"poll {CLOSE} poll",
    }
    state = GateState

    def theorems(self, s: GateState) -> dict[str, Bool]:
        closed = s.closer == Closer.DONE
        all_left = s.uncounted() + s.debt() + s.finishers() == 0
        was_admitted = s.call >= Call.INSIDE
        return {
            "a lane's counter shows whether it is closed, and until then its calls": choose(
                s.lane_closed, s.calls % 2 == 1, s.calls == s.in_lane() * CALL
            ),
            "every lane refuses calls once close has returned": closed.implies(
                s.calls % 2 == 1, s.open_lanes == 0
            ),
            "the drain is reported exactly when close has returned and every call has left": same(
                s.drained, closed & all_left
            ),
            "the drain is reported once": s.reports == s.drained.count(),
            "every admitted call's work happens before a waiter sees the drain": (
                (s.waiter == Waiter.READY) & was_admitted
            ).implies(s.waiter_knows),
            "no waiter sleeps through the drain": s.drained.implies(s.waiter != Waiter.ASLEEP),
        }

    def initial(self, s: GateState) -> list[Bool]:
        others = (s.neighbours, s.in_open_lanes, s.in_closed_lanes, s.owing, s.finishing)
        views = (s.calls_knows, s.remaining_knows, s.lock_knows, s.closer_knows)
        return [
            all_of(s.remaining == BIAS, s.open_lanes >= 0),
            all_of(s.closer == Closer.IDLE, s.call == Call.NEW, s.waiter == Waiter.AWAKE),
            *(it == 0 for it in (s.calls, s.admitted, s.reports, *others)),
            *(~it for it in (s.drained, s.lane_closed, s.wrapped)),
            *(~it for it in (*views, s.finisher_knows, s.waiter_knows)),
        ]

    def steps(self) -> list[Step[GateState]]:
        return [
            Step(self.enter, "enter"),
            Step(self.exit, "exit"),
            Step(self.count_down, "count_down"),
            Step(self.finish, "finish"),
            Step(self.neighbour_enters, "enter"),
            Step(self.neighbour_exits, "exit"),
            Step(self.another_enters_an_open_lane, "enter"),
            Step(self.another_exits_an_open_lane, "exit"),
            Step(self.another_exits_a_closed_lane, "exit"),
            Step(self.another_counts_down, "count_down"),
            Step(self.another_finishes, "finish"),
            Step(self.begin, "begin"),
            Step(self.close_lane, "close"),
            Step(self.close_another_lane, "close"),
            Step(self.unbias, "unbias"),
            Step(self.poll, "poll"),
        ]

    def enter(self, s: GateState) -> None:
        s.when(s.call == Call.NEW)
        s.call = choose(s.enter_lane(), number(Call.INSIDE), number(Call.REFUSED))

    def exit(self, s: GateState) -> None:
        """The call's work comes just before."""
        s.when(s.call == Call.INSIDE)
        s.call = choose(s.exit_lane(), number(Call.OWING), number(Call.GONE))
        s.calls_knows |= self.orderings.releases("exit")

    def count_down(self, s: GateState) -> None:
        s.when(s.call == Call.OWING)
        s.call = choose(s.count_down(), number(Call.FINISHING), number(Call.GONE))
        s.remaining_knows |= self.orderings.releases("count_down")

    def finish(self, s: GateState) -> None:
        s.when(s.call == Call.FINISHING)
        s.take_lock()
        s.finish_if(TRUE)
        s.call, s.lock_knows = number(Call.GONE), TRUE

    def neighbour_enters(self, s: GateState) -> None:
        s.neighbours += s.enter_lane().count()

    def neighbour_exits(self, s: GateState) -> None:
        s.when(s.neighbours > 0)
        s.owing += s.exit_lane().count()
        s.neighbours -= 1

    def another_enters_an_open_lane(self, s: GateState) -> None:
        s.when(s.open_lanes > 0, s.has_room())
        s.in_open_lanes += 1

    def another_exits_an_open_lane(self, s: GateState) -> None:
        s.when(s.in_open_lanes > 0)
        s.in_open_lanes -= 1

    def another_exits_a_closed_lane(self, s: GateState) -> None:
        s.when(s.in_closed_lanes > 0)
        s.in_closed_lanes -= 1
        s.owing += 1

    def another_counts_down(self, s: GateState) -> None:
        s.when(s.owing > 0)
        last = s.count_down()
        s.owing -= 1
        s.finishing += last.count()
        s.finisher_knows |= last & self.orderings.acquires("count_down") & s.remaining_knows

    def another_finishes(self, s: GateState) -> None:
        s.when(s.finishing > 0)
        s.take_lock()
        s.finish_if(TRUE)
        s.finishing -= 1
        s.lock_knows |= s.finisher_knows

    def begin(self, s: GateState) -> None:
        s.when(s.closer == Closer.IDLE)
        s.closer = number(Closer.LOCKED)

    def close_lane(self, s: GateState) -> None:
        s.when(s.closer == Closer.LOCKED, ~s.lane_closed)
        s.admitted += s.calls // CALL
        s.calls, s.lane_closed = s.calls - s.calls % 2 + 1, TRUE
        s.closer_knows |= self.orderings.acquires("close") & s.calls_knows

    def close_another_lane(self, s: GateState) -> None:
        """It holds any share of the calls in open lanes, and the last holds all that remain."""
        s.when(s.closer == Closer.LOCKED, s.open_lanes > 0, s.choice.between(0, s.in_open_lanes))
        s.when((s.open_lanes == 1).implies(s.choice == s.in_open_lanes))
        s.open_lanes -= 1
        s.in_open_lanes -= s.choice
        s.in_closed_lanes += s.choice
        s.admitted += s.choice

    def unbias(self, s: GateState) -> None:
        s.when(s.closer == Closer.LOCKED, s.lane_closed, s.open_lanes == 0)
        surplus = BIAS - s.admitted
        s.finish_if(s.remaining == surplus)
        s.remaining = wrapping_sub(s.remaining, surplus)
        s.closer_knows |= self.orderings.acquires("unbias") & s.remaining_knows
        s.remaining_knows |= self.orderings.releases("unbias") & s.closer_knows
        s.lock_knows |= s.closer_knows
        s.closer = number(Closer.DONE)

    def poll(self, s: GateState) -> None:
        """A waiter may also poll without having been woken."""
        s.when(s.waiter != Waiter.READY)
        s.take_lock()
        s.waiter_knows |= s.lock_knows
        checked = s.waiter == Waiter.UNLOCKED if self.fault == LOST_WAKE_UP else FALSE
        pending = number(Waiter.UNLOCKED if self.fault == LOST_WAKE_UP else Waiter.ASLEEP)
        polled = choose(s.drained, number(Waiter.READY), pending)
        s.waiter = choose(checked, number(Waiter.ASLEEP), polled)

    def invariant(self, s: GateState) -> dict[str, Bool]:
        others = (s.neighbours, s.in_open_lanes, s.in_closed_lanes, s.owing, s.finishing)
        closed, gone = s.closer == Closer.DONE, s.call == Call.GONE
        counted_down = closed & (s.debt() == 0)
        return {
            "ranges": all_of(
                is_word(s.calls),
                *(it >= 0 for it in (*others, s.open_lanes, s.reports)),
                s.admitted + s.uncounted() < HALF,
                s.debt() <= s.admitted,
                s.closer.among(*Closer),
                s.call.among(*Call),
                s.waiter.among(Waiter.AWAKE, Waiter.ASLEEP, Waiter.READY),
            ),
            "the lane's counter": choose(
                s.lane_closed, s.calls % 2 == 1, s.calls == s.in_lane() * CALL
            ),
            "lanes close under the lock": all_of(
                (s.closer == Closer.IDLE).implies(~s.lane_closed, s.admitted == 0),
                closed.implies(s.lane_closed, s.open_lanes == 0),
                (s.open_lanes == 0).implies(s.in_open_lanes == 0),
                s.call.among(Call.OWING, Call.FINISHING).implies(s.lane_closed),
            ),
            "remaining is the debt, and the surplus until that is taken off": (
                s.remaining == s.debt() + choose(closed, number(0), BIAS - s.admitted)
            ),
            "one thread finishes": all_of(
                s.finishers() + s.reports == counted_down.count(),
                s.reports == s.drained.count(),
            ),
            "a call's work is on its way to the lock": gone.implies(
                choose(
                    s.lane_closed,
                    s.remaining_knows | choose(closed, s.lock_knows, s.closer_knows),
                    s.calls_knows,
                ),
                counted_down.implies(s.lock_knows | ((s.finishing > 0) & s.finisher_knows)),
            ),
            "the waiter keeps up with the drain": all_of(
                (s.waiter == Waiter.READY).implies(s.drained, gone.implies(s.waiter_knows)),
                (s.waiter == Waiter.ASLEEP).implies(~s.drained),
            ),
        }

    def witnesses(self, s: GateState) -> dict[str, tuple[str, Bool]]:
        ready = s.waiter == Waiter.READY
        return {
            "close itself reports the drain": (f"enter exit {CLOSE} poll", ready),
            "another call is the last": (ANOTHER_IS_LAST, ready),
            "the last call wakes a waiter": (
                f"enter {CLOSE} poll exit count_down finish",
                s.drained & (s.waiter == Waiter.AWAKE),
            ),
            "calls come and go on other lanes while close is between lanes": (
                "enter begin close_lane exit count_down another_enters_an_open_lane"
                " another_enters_an_open_lane another_exits_an_open_lane close_another_lane"
                " another_exits_a_closed_lane close_another_lane another_counts_down unbias poll",
                ready & (HALF == 2**63),
            ),
            "refused calls wrap a lane's counter": (
                f"{CLOSE} neighbour_enters enter",
                s.wrapped & (s.call == Call.REFUSED),
            ),
        }
