"""A force field trains in stages, each with a whole schedule of its own.

With a teacher, the first stage learns from it, and the second from the user's labels. Without one,
a run whose length is a time goes through cycles that double in length, until one gains nothing.
Only weights at the end of a stage count as a result.
"""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from .schedule import Clock

TEACHER_BATCH_FACTOR = 2  # Its batches are this many times the user's, as it has frames to spare.
_MIN_TEACHER_SHARE = 0.7  # of a run, with the labelling
_TUNING_EPOCHS = 120  # The user's labels get the time of so many epochs at the teacher's pace.
_FIRST_CYCLE_EPOCHS, _FIRST_CYCLE_STEPS = 30, 2000  # It has at least both.
_MIN_GAIN = 0.01  # A cycle must lower the validation loss by this fraction for another to follow.
_TIMED_STEPS = 50  # The speed of the machine is judged by no fewer.
_STEPS_PER_CHECK = 300  # In a time-limited run, validations are at least this far apart.


@dataclass
class _Stage:
    """A stage ends at its last step or second, or with the run, whichever comes first."""

    first_step: int = 0
    first_second: float = 0.0
    last_step: float = math.inf
    last_second: float = math.inf
    is_taught: bool = False
    is_settled: bool = False  # whether its end has been fitted to the speed of the machine
    # The speed is measured from here on, since the first step also compiles the kernels.
    timed_step: int = 0
    timed_second: float = 0.0

    def progress(self, clock: Clock, steps_ahead: float = 0.0) -> float:
        n_steps = min(self.last_step, clock.max_steps) - self.first_step
        n_seconds = min(self.last_second, clock.max_seconds) - self.first_second
        if n_steps <= 0 or n_seconds <= 0:
            return 1.0
        by_steps = (clock.step + steps_ahead - self.first_step) / n_steps
        return min(1.0, max(by_steps, (clock.seconds - self.first_second) / n_seconds))


@dataclass
class _State:
    """This is what a checkpoint keeps of the stages."""

    stage: _Stage = field(default_factory=_Stage)
    n_finished: int = 0  # stages of any kind
    is_pretrained: bool = False  # whether the weights come from a teacher or a parent
    was_taught: bool = False
    best_loss: float | None = None  # at the end of a stage on the user's labels
    limits: list[float] | None = None  # of the run, in steps and seconds, when it was last started
    ended_under: list[float] | None = None  # the run's limits, if it is over


class Stages:
    """This says which stage a run is in, and the learning rate and weight decay for it.

    Args:
        rate: the peak of the learning rate for new weights.
        weight_decay: the decay that goes with it.
        tuning_factor: the rate is this many times as large after a teacher or a parent.
        tuning_weight_decay: the decay in that case.
    """

    def __init__(
        self, rate: float, weight_decay: float, tuning_factor: float, tuning_weight_decay: float
    ) -> None:
        self._new = {"lr": rate, "weight_decay": weight_decay}
        self._tuning = {"lr": rate * tuning_factor, "weight_decay": tuning_weight_decay}
        self._state = _State()
        self._epoch = 1  # steps
        self._period: int | None = None  # steps between validations

    @property
    def is_taught(self) -> bool:
        """This says whether the present stage learns from the teacher."""
        return self._state.stage.is_taught

    @property
    def was_taught(self) -> bool:
        """This says whether a stage with the teacher has finished."""
        return self._state.was_taught

    @property
    def is_first(self) -> bool:
        return self._state.n_finished == 0

    @property
    def number(self) -> int:
        """This counts the stages up to the present one, from 1."""
        return self._state.n_finished + (self._state.ended_under is None)

    @property
    def has_result(self) -> bool:
        """This says whether a stage on the user's labels has finished."""
        return self._state.best_loss is not None

    @property
    def settings(self) -> dict[str, float]:
        """These are the optimiser's settings for the present stage."""
        return self._tuning if self._state.is_pretrained else self._new

    def progress(self, clock: Clock, steps_ahead: float = 0.0) -> float:
        """Return how much of the present stage is done, from 0 to 1."""
        return self._state.stage.progress(clock, steps_ahead)

    def is_over(self, clock: Clock) -> bool:
        """Say whether the run has ended, and has not been given a greater length since."""
        limits = self._state.ended_under
        return (
            limits is not None and clock.max_steps <= limits[0] and clock.max_seconds <= limits[1]
        )

    def teacher_steps(self, clock: Clock) -> float:
        """Return how many steps a teacher would get, which is infinite if only time counts."""
        return (
            math.inf if math.isinf(clock.max_steps) else int(_MIN_TEACHER_SHARE * clock.max_steps)
        )

    def epochs_per_check(self, clock: Clock, steps_per_epoch: int) -> int:
        """Return how many epochs may pass between validations and checkpoints."""
        return math.ceil(_STEPS_PER_CHECK / steps_per_epoch) if math.isinf(clock.max_steps) else 1

    def start(
        self, clock: Clock, epoch: int, period: int | None, has_teacher: bool, has_parent: bool
    ) -> None:
        """Begin a run, or take up a stored one.

        `epoch` is the number of steps in one, and `period` that between validations, if any.
        """
        state, self._epoch, self._period = self._state, epoch, period
        if clock.step == 0:
            state.is_pretrained = has_parent
            if has_teacher:
                last_second = _MIN_TEACHER_SHARE * clock.max_seconds
                state.stage = _Stage(0, clock.seconds, self.teacher_steps(clock), last_second, True)
            else:
                self._begin(clock, max(_FIRST_CYCLE_EPOCHS * epoch, _FIRST_CYCLE_STEPS))
        elif state.ended_under is not None:  # It is being extended.
            state.ended_under = None
            self._begin(clock, 2 * (clock.step - state.stage.first_step))
        elif state.stage.is_taught and state.limits != [clock.max_steps, clock.max_seconds]:
            # Under another length, the teacher begins anew with its share of what is left.
            last_step = clock.step + _MIN_TEACHER_SHARE * (clock.max_steps - clock.step)
            last_second = clock.seconds + _MIN_TEACHER_SHARE * (clock.max_seconds - clock.seconds)
            state.stage = _Stage(clock.step, clock.seconds, last_step, last_second, is_taught=True)
        state.limits = [clock.max_steps, clock.max_seconds]

    def after_step(self, clock: Clock) -> None:
        """Fit the stage's end to the speed so far, and leave the teacher when its time is up."""
        state, stage = self._state, self._state.stage
        if stage.timed_step <= stage.first_step:
            stage.timed_step, stage.timed_second = clock.step, clock.seconds
        is_timed = clock.step >= stage.timed_step + _TIMED_STEPS
        if is_timed and not stage.is_settled and stage.progress(clock) >= 0.1:
            self._settle(clock)
        if stage.is_taught and stage.progress(clock) >= 1:
            state.n_finished += 1
            state.is_pretrained = state.was_taught = True
            # The user's batches are smaller than the teacher's, so more of them fit into the time.
            self._begin(clock, TEACHER_BATCH_FACTOR * _TUNING_EPOCHS * self._epoch)

    def is_at_an_end(self, clock: Clock) -> bool:
        """Say whether a stage on the user's labels has just finished its schedule."""
        return not self._state.stage.is_taught and self.progress(clock) >= 1

    def finish(self, clock: Clock, loss: float) -> bool:
        """Note the validation loss at the end of a stage. Return whether the run goes on."""
        state = self._state
        has_gained = state.best_loss is None or loss < (1 - _MIN_GAIN) * state.best_loss
        state.best_loss = loss if state.best_loss is None else min(loss, state.best_loss)
        state.n_finished += 1
        if has_gained and not state.was_taught and clock.progress() < 1:
            self._begin(clock, 2 * (clock.step - state.stage.first_step))
            return True
        state.ended_under = [clock.max_steps, clock.max_seconds]
        return False

    def forget_losses(self) -> None:
        """Let the next stage's result count, however high its loss, which is now another."""
        self._state.best_loss = None

    def _begin(self, clock: Clock, n_steps: int) -> None:
        """Begin a stage on the user's labels. A length in steps or epochs is used to its end."""
        last_step = math.inf
        if math.isinf(clock.max_steps) and self._period is not None:
            last_step = self._period * math.ceil((clock.step + n_steps) / self._period)
        self._state.stage = _Stage(clock.step, clock.seconds, last_step)

    def _settle(self, clock: Clock) -> None:
        stage = self._state.stage
        stage.is_settled = True
        if not math.isinf(clock.max_steps) or math.isinf(clock.max_seconds):
            return
        seconds_per_step = (clock.seconds - stage.timed_second) / (clock.step - stage.timed_step)
        if stage.is_taught:  # It gets all the time that the user's labels do not need.
            tuning = _TUNING_EPOCHS * self._epoch * seconds_per_step
            stage.last_second = max(stage.last_second, clock.max_seconds - tuning)
            return
        # If this cycle and one of twice its length do not both fit, this one takes all the time.
        duration = (stage.last_step - stage.first_step) * seconds_per_step
        if not self._state.was_taught and stage.first_second + 3 * duration > clock.max_seconds:
            stage.last_step = math.inf

    def state_dict(self) -> dict[str, Any]:
        return asdict(self._state)

    def load_state_dict(self, stored: dict[str, Any]) -> None:
        self._state = _State(**stored)
        self._state.stage = _Stage(**stored["stage"])
