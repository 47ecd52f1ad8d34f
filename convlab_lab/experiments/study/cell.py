"""A study's inputs and right answers for one cell."""

import copy
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from convlab_base.errors import UserError
from convlab_lab.experiments.study.arguments import nudged
from convlab_lab.measure import checking
from convlab_lab.measure.checking import Scales
from convlab_lab.measure.leaves import Leaves, flattened
from convlab_lab.measure.observing import Observer
from convlab_lab.measure.user_code import load_built
from convlab_lab.portable.apart import Restart, apart
from convlab_lab.portable.finishing import finished
from convlab_lab.portable.study_file import knobs_of, load, seeded_inputs, stopping_the_job, variants_of

Arguments = tuple[Any, ...]
Binder = Callable[..., Callable[[], Any]]  # from arguments to the call to time
NUDGES = 3  # one alone may by chance leave a value where it was
NEAR_UNDERFLOW = 1e-30  # of float32
SWAY = 4  # times the furthest that they move a value


@dataclass
class Answers:
    leaves: list[Leaves]  # for each set of inputs
    scales: list[Scales]
    tolerance: float


@dataclass
class Cell:
    file: Path
    values: dict[str, Any]  # of the axes
    seed: int
    in_place: bool
    tolerance: float | None  # if the study sets one
    inputs: list[Arguments] = field(default_factory=list)  # the set that is timed, and a second to check on
    answers: Answers | None = None  # none if there is no reference and nothing works
    declined: str = ""
    # What it had before it was aligned with another revision's cell. Freeing that would change malloc.
    before_aligning: object = None

    def make_inputs(self, index: int) -> Arguments:
        return seeded_inputs(self.file, self.values, 2 * self.seed + index)

    def outcome(self, result: Any, arguments: Arguments) -> Leaves:
        """A function that works in place and returns nothing is judged by its arguments."""
        return flattened(arguments, "arguments") if result is None and self.in_place else flattened(result)

    def _answer(self, bind: Binder, inputs: Arguments) -> Leaves:
        arguments = copy.deepcopy(inputs)
        return copy.deepcopy(self.outcome(finished(bind(*arguments)()), arguments))

    def answers_by(self, bind: Binder) -> Answers:
        leaves = [self._answer(bind, inputs) for inputs in self.inputs]
        if self.tolerance is not None:
            return Answers(leaves, [{}, {}], self.tolerance)
        tolerance = checking.default_tolerance(flattened(self.inputs[0]), leaves[0])
        scales = self._scales(bind, leaves[0], tolerance)
        # The second set only has to show up a stale answer, so one scale for each array will do.
        rough = {
            place: max(checking.largest(scale), checking.largest(leaves[1][place].value))
            for place, scale in scales.items()
            if place in leaves[1] and leaves[1][place].dtype
        }
        return Answers(leaves, [scales, rough], tolerance)

    def _scales(self, bind: Binder, answer: Leaves, tolerance: float) -> Scales:
        """A value may be off by the tolerance, and by what it moves when the inputs move by the tolerance.

        The latter covers a sum that cancels, whose rounding follows the size of its terms.
        """
        rights = {place: leaf.value for place, leaf in answer.items() if leaf.is_inexact}
        given = [leaf.value for leaf in flattened(self.inputs[0]).values() if leaf.is_inexact]
        moves = dict.fromkeys(rights, np.zeros(()))
        for seed in range(NUDGES if rights and given and tolerance else 0):
            with suppress(Exception), np.errstate(all="ignore"):  # the function may insist on exact inputs
                other = self._answer(bind, nudged(self.inputs[0], tolerance, seed))
                for place, right in rights.items():
                    if other[place].value.shape == right.shape:
                        moves[place] = np.fmax(moves[place], np.abs(other[place].value - right))
        # A result that jumps with its inputs would otherwise let anything pass.
        most = checking.norm(np.nan_to_num(array, posinf=0, neginf=0) for array in given)
        return {
            place: _own_scale(right, moves[place], tolerance)
            + np.minimum(
                SWAY * moves[place].astype(float) / (tolerance or 1), max(most, checking.largest(right))
            )
            for place, right in rights.items()
        }


def _own_scale(right: np.ndarray, moves: np.ndarray, tolerance: float) -> np.ndarray:
    """Values of one sign, such as probabilities, are not small by chance, so each has its own magnitude.

    That is safe only where the nudges show how rounding moves a value, and not in 16 bits.
    """
    scale = checking.own_scale(right)
    has_one_sign = right.dtype.kind == "f" and ((right > 0).all() or (right < 0).all())
    if not has_one_sign or tolerance > checking.TOLERANCES["float32"]:
        return scale
    return np.where(moves > 0, np.minimum(scale, np.maximum(np.abs(right), NEAR_UNDERFLOW)), scale)


def calling(function: Any, knobs: Mapping[str, Any] = {}) -> Binder:
    return partial(partial, function, **knobs)


def making(file: Path, artifact: str | None) -> Binder:
    def bind(*arguments: Any) -> Callable[[], Any]:
        call = load(file).make_call(load_built(artifact), *arguments)
        if not callable(call):
            raise TypeError("make_call must return the function to time")
        return call  # type: ignore[no-any-return]

    return bind


def _answers_apart(cell: Cell, bind: Binder, timeout: float | None) -> Answers | None:
    def compute(restart: Restart) -> Answers:
        def reporting(*arguments: Any) -> Callable[[], Any]:
            restart()  # so that each call has the whole time limit
            return bind(*arguments)

        answers = cell.answers_by(reporting)
        Observer.current.note_loaded()
        return answers

    return next(iter(apart(compute, timeout)), None)


def make(
    file: Path,
    values: dict[str, Any],
    seed: int,
    in_place: bool,
    tolerance: float | None,
    artifacts: tuple[str, ...] = (),
    timeout: float = 0,
    is_checked: bool = True,
    knobs: Mapping[str, Any] = {},  # a value of each
) -> Cell:
    cell, module = Cell(file, values, seed, in_place, tolerance), load(file)
    reference = getattr(module, "reference", None)
    with stopping_the_job(file):
        try:
            cell.inputs = [cell.make_inputs(index) for index in (0, 1)]
        except NotImplementedError as reason:
            cell.declined = f"{file.name}: inputs: {str(reason) or 'not implemented'}"
            return cell
        if reference and is_checked:
            # Only here can it raise its error, or give an answer that cannot be pickled.
            bind = calling(reference)
            cell.answers = _answers_apart(cell, bind, None) or cell.answers_by(bind)
    if is_checked and not reference:
        functions = variants_of(module).values()
        candidates = [
            *(calling(f, {name: knobs[name] for name in knobs_of(f, knobs)}) for f in functions),
            *(making(file, a) for a in artifacts),
        ]
        cell.answers = next(filter(None, (_answers_apart(cell, bind, timeout) for bind in candidates)), None)
    if cell.answers and all(leaf.value is None for leaf in cell.answers.leaves[0].values()):
        raise UserError(
            f"{file.name}: {'reference' if reference else 'its first variant'} returns nothing, so nothing "
            "can be checked. Return the result, or set `in_place: true` if it is left in the arguments."
        )
    return cell
