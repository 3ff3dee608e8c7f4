"""Who takes part in each round.

Presence is a function of the seed, the device and the round. A rank can therefore work out whether
a neighbour is there without asking, which stands in for a time-out on a real network.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fedadmm.admm.state import State
from fedadmm.arrays import Columns, Flags, Floats, Ints
from fedadmm.errors import InputError, Notes, counted, some
from fedadmm.kernels.streams import draw, stream_keys
from fedadmm.model.protocols import Availability, RoundState
from fedadmm.model.side_inputs import Attendance, EdgeSchedule
from fedadmm.options.fit import AbsenceOptions
from fedadmm.problem.task import Task

_SHOWN_DEVICES, _SHOWN_SPANS = 200, 128
_SELDOM = 10  # rounds
_DRAWN_AHEAD = 2**15  # numbers


class Participants(NamedTuple):
    """One round's attendance. None stands for all."""

    present: Flags  # own devices that compute a gradient
    gain: Floats  # the factor on that gradient: R_u/π_u
    moving: Flags | None = None  # own devices whose θ may change
    live: Flags | None = None  # edges whose messages get through


class Span(NamedTuple):
    """The attendance of consecutive rounds, with a row for each."""

    before: int  # the round before the first
    present: Flags
    propensity: Floats
    live: Flags | None


class Presence:
    """Draws the participants of rounds 1, 2, 3, ... in that order, many rounds at a time."""

    def __init__(
        self,
        task: Task,
        attendance: Attendance | None,
        options: AbsenceOptions,
        seed: int,
        edge_schedule: EdgeSchedule | None = None,
    ) -> None:
        block, self.task, self.options = task.block, task, options
        self.attendance, self.round, count = attendance, 0, task.count
        self.everyone = Participants(np.ones(count, dtype=bool), np.ones(count))
        self.offline = attendance is not None and options.absence == "offline"
        self.idle = attendance is not None and not self.offline
        self.ipw = weighting(attendance, options)
        self._working = edge_schedule.on(block.pairs) if edge_schedule else None
        self._uneven = bool(attendance or options.message_loss or edge_schedule)
        self._drawn = Span(0, np.zeros((0, count), dtype=bool), np.zeros((0, count)), None)
        self._attended, self._exchanges = np.zeros((1, count)), np.zeros(1)
        """Running totals, before the rounds that are drawn and after each of them."""
        if options.message_loss:
            self._edge_keys = stream_keys(seed, "message loss", block.edges)
        if attendance is None:
            return
        # Own devices come first, then the far end of each cut edge.
        self._watched: Ints = np.concatenate([block.devices, block.pairs[block.cut, 1]])
        self._ends = block.ends.copy()
        self._ends[block.cut, 1] = np.arange(count, len(self._watched))
        if self.offline and attendance.schedule is not None:
            _require_meetings(task, attendance.schedule)
        group = self._watched if attendance.group is None else attendance.group[self._watched]
        self._keys = stream_keys(seed, "presence", group)
        pi = attendance.probability[self._watched]
        self._chance: Floats = pi
        self._pi: Floats = pi[:count]
        if options.burst is not None:
            # A two-state Markov chain that is present for a share π of the time. A rarely present
            # device cannot have bursts as short as asked, and gets the shortest it can have.
            self._returns: Floats = np.minimum(1 / options.burst, pi / np.maximum(1 - pi, 1e-300))
            self._stays = 1 - self._returns * (1 - pi) / pi
        stride = -(-task.graph.size // _SHOWN_DEVICES)
        self._shown = np.flatnonzero(block.devices % stride == 0)
        self._gap, self._marks = 1, [np.zeros(len(self._shown))]

    @property
    def attended(self) -> Floats:
        """Rounds so far in which each own device was present."""
        if self.attendance is None:
            return self.everyone.gain * self.round
        return np.asarray(self._attended[self.round - self._drawn.before])

    @property
    def exchanges(self) -> float:
        """Edges that have traded messages so far. A cut edge counts half on each rank."""
        if self._drawn.live is None:
            return self.round * float(self.task.block.share.sum())
        return float(self._exchanges[self.round - self._drawn.before])

    def next(self, state: Callable[[], RoundState] | None = None) -> Participants:
        """Only a user's process asks for the `state` of the run."""
        if not self._uneven:
            self.round += 1
            return self.everyone
        if self.attendance and self.attendance.process and state:
            self._ask(self.attendance.process, state())
        self.take(1)
        return self.latest()

    def take(self, most: int) -> Span:
        """Go on by at least one round, and by no more than `most`."""
        if self.round - self._drawn.before >= len(self._drawn.present):
            self._draw()
        before, present, propensity, live = self._drawn
        rows = slice(self.round - before, min(self.round - before + most, len(present)))
        self.round = before + rows.stop
        if self.attendance is not None:
            self._mark()
        live = None if live is None else live[rows]
        return Span(before + rows.start, present[rows], propensity[rows], live)

    def latest(self) -> Participants:
        before, everyone, propensity, live = self._drawn
        present = everyone[(row := self.round - before - 1)]
        moving, live = present if self.offline else None, None if live is None else live[row]
        return Participants(present, present / propensity[row], moving, live)

    def _ask(self, process: Availability, state: RoundState) -> None:
        """Take this round's chances. Offline, neighbours on other ranks must learn them."""
        block, count = self.task.block, self.task.count
        given = np.asarray(process.probability(state) if count else 1, dtype=np.float64)
        if given.shape not in ((), (count,)) or not ((given >= 0) & (given <= 1)).all():
            raise InputError(
                f"{type(process).__name__}.probability must return a number from 0 to 1, or one "
                f"for each of state.devices, but after round {state.round} it gave {given}."
            )
        self._chance = np.ones(len(self._watched))
        self._chance[:count] = given
        self._pi = np.where(self._chance > 0, self._chance, 1.0)[:count]
        if self.offline:
            self._chance[count:] = block.from_neighbours(self._chance[block.ends[block.cut, 0]])

    def _draw(self) -> None:
        block, attendance, count = self.task.block, self.attendance, self.task.count
        length = min(max(self.round, 64), _DRAWN_AHEAD // (count + len(block.edges) + 1)) or 1
        rounds = self.round + 1 + np.arange(1 if attendance and attendance.process else length)
        present, live = np.ones((len(rounds), count), dtype=bool), []
        if self.options.message_loss:
            live.append(draw(self._edge_keys, rounds) >= self.options.message_loss)
        if self._working is not None:
            live.append(self._working[(rounds - 1) % len(self._working)])
        if attendance is not None:
            there = self._there(attendance, rounds)
            present[:] = there[:, :count]
            self._attended = np.vstack([self._attended[-1], present]).cumsum(axis=0)
            if self.offline:
                live.append(there[:, self._ends[:, 0]] & there[:, self._ends[:, 1]])
        propensity = np.full(present.shape, self._pi if self.ipw == "known" else 1.0)
        if self.ipw == "estimated":
            propensity = np.maximum(self._attended[1:], 1) / rounds[:, None]
        working = np.ascontiguousarray(np.all(live, axis=0)) if live else None
        if working is not None:
            self._exchanges = np.append(self._exchanges[-1], working @ block.share).cumsum()
        self._drawn = Span(self.round, present, propensity, working)

    def restore(self, state: State) -> None:
        if not self._uneven:
            self.round = max(self.round, state.round)
        while self.round < state.round:
            self.take(state.round - self.round)

    def propensity(self) -> Floats | float:
        """The π_u by which gradients are divided: known, estimated, or 1 without weighting."""
        if self.ipw == "off":
            return 1.0
        return np.asarray(self._drawn.propensity[self.round - self._drawn.before - 1])

    def staleness(self) -> Floats:
        """The mean age in rounds of each own device's last gradient, while its θ moves on."""
        count = self.task.count
        if self.attendance is None or self.offline:
            return np.zeros(count)
        if self.attendance.process:  # nothing limits its absences
            return np.full(count, np.inf)
        if (schedule := self.attendance.schedule) is not None:
            return np.array([_mean_age(schedule[:, u]) for u in self._watched[:count]])
        returns = self._pi if self.options.burst is None else self._returns[:count]
        return (1 - self._pi) / returns

    def caution(self, notes: Notes) -> None:
        """After a run that did not converge: name the devices that hardly took part. Collective."""
        if self.attendance is None:
            return
        rare = (self.attended == 0) | (self.attended < min(_SELDOM, self.round / 20))
        if names := self.task.names_where(rare & (self.task.sizes > 0)):
            notes.warn(
                f"Never or hardly ever present in {counted(self.round, 'round')}: {some(names)}. "
                "Their coefficients owe little or nothing to their own rows. Raise their "
                "--availability, or --rounds."
            )

    def history(self) -> Columns:
        """On the root: the share of each span of rounds that a sample of devices attended."""
        lasts = np.minimum(self._gap * np.arange(len(self._marks) + 1), self.round)
        counts = np.diff([*self._marks, self.attended[self._shown]], axis=0)
        used = np.diff(lasts) > 0
        shares = (counts[used] / np.diff(lasts)[used, None]).T
        parts = self.task.world.gather((self.task.block.devices[self._shown], shares))
        if not parts:
            return {}
        devices, shares = (np.concatenate(part) for part in zip(*parts, strict=True))
        order = np.argsort(devices)
        return {
            "device": self.task.graph.named(np.repeat(devices[order], used.sum())),
            "first_round": np.tile(lasts[:-1][used] + 1, len(devices)),
            "last_round": np.tile(lasts[1:][used], len(devices)),
            "present": shares[order].ravel(),
        }

    def _there(self, attendance: Attendance, rounds: Ints) -> Flags:
        if (schedule := attendance.schedule) is not None:
            return schedule[np.ix_((rounds - 1) % len(schedule), self._watched)]
        draws = draw(self._keys, rounds)
        if self.options.burst is None:
            return draws < self._chance
        there = np.empty(draws.shape, dtype=bool)
        for row, numbers in zip(there, draws, strict=True):
            row[:] = numbers < self._chance
            self._chance = np.where(row, self._stays, self._returns)
        return there

    def _mark(self) -> None:
        """Note the attendance every few rounds, and double the gap when marks pile up."""
        while (due := self._gap * len(self._marks)) <= self.round:
            self._marks.append(self._attended[due - self._drawn.before][self._shown])
            if len(self._marks) > _SHOWN_SPANS:
                self._gap, self._marks = 2 * self._gap, self._marks[::2]


def round_state(task: Task, round: int, theta: Floats, who: Participants) -> RoundState:
    """What a user's callback or process is shown. `theta` is in the task's units."""
    names, coef = task.graph.named(task.block.devices), task.scaling.user_units(theta)
    return RoundState(round, names, coef, who.present.copy(), task.world.bytes_sent)


def weighting(attendance: Attendance | None, options: AbsenceOptions) -> str:
    """The --ipw in force. The long-run π of a user's process is not known."""
    if attendance is None or options.absence == "offline":
        return "off"
    return options.ipw or ("estimated" if attendance.process else "known")


def _require_meetings(task: Task, schedule: Flags) -> None:
    """Offline neighbours that are never present together could never be fused."""
    marks = np.packbits(schedule, axis=0).T
    apart = [(u, v) for u, v in task.graph.edges if not (marks[u] & marks[v]).any()]
    if apart:
        pairs = some(" and ".join(task.graph.named(pair)) for pair in apart)
        raise InputError(
            f"--schedule never has these neighbours present in the same round, so offline they "
            f"cannot talk: {pairs}. Remove those edges, let them overlap, or use --absence idle."
        )


def _mean_age(present: Flags) -> float:
    """The mean number of rounds since the last presence, in a schedule that repeats."""
    visits = np.flatnonzero(present)
    gaps = np.diff(visits, append=visits[0] + len(present))
    return float(gaps @ (gaps - 1) / (2 * len(present)))
