"""Run a piece of code once for every way that its random draws can fall.

The runs are the leaves of a tree, taken depth first: each repeats the choices of the one before, up
to the last that has an alternative left.
"""

import inspect
import sys
from collections.abc import Callable, Iterator, Sequence
from fractions import Fraction
from typing import NoReturn, Protocol, TypeVar

from cmarl_opt._base.errors import InputError
from cmarl_opt._base.numbers import ONE

MOST_WAYS = 200_000
_MOST_DRAWS = 500
_HOPELESS = 10**9
"""One run with equally likely draws that multiply to this shows that the tree is too large."""

_NOT_THE_USERS = {"numpy", "scipy", *sys.stdlib_module_names}
UNFOLLOWED = (
    "it has randomness that could not be followed, such as the time, os.urandom, PyTorch or "
    "compiled code; draw from NumPy or `random` instead"
)

_Result = TypeVar("_Result")


class Unfollowable(InputError):
    """The draws of one call cannot be enumerated."""


class _Abandoned(BaseException):
    """Unwinds the simulator's own code, past any `except Exception` in it."""


class Narrowing(Protocol):
    """A draw whose probability is known only at the end of a run."""

    drawn_at: str

    @property
    def probability(self) -> Fraction: ...


class Draws:
    def __init__(self) -> None:
        self.continuous: list[Narrowing] = []
        """This run's uniform draws. Each run gets a new list."""
        self.fixed_seed_at: str | None = None
        self._script: list[list[int]] = []  # [choice, number of alternatives]
        self._position = self._count = 0
        self._equal_ways, self._weight = 1, ONE
        self._refusal: str | None = None

    def ways(self, run: Callable[[], _Result]) -> Iterator[tuple[Fraction, _Result]]:
        """Each result of `run`, with its probability."""
        script: list[list[int]] = []
        self._script = script
        for _ in range(MOST_WAYS):
            result = self._once(run)
            yield self._probability(), result
            while script and script[-1][0] + 1 == script[-1][1]:
                script.pop()
            if not script:
                return
            script[-1][0] += 1
        raise Unfollowable(f"its draws can fall in more than {MOST_WAYS:,} ways")

    def pick(self, count: int) -> int:
        """One of `count` equally likely integers."""
        self.begin_draw()
        self._equal_ways *= count
        if count > MOST_WAYS or self._equal_ways > _HOPELESS:
            self._refuse_size()
        return self.branch(count)

    def choose(self, chances: Sequence[tuple[int, Fraction]]) -> int:
        """One of these integers, each with its positive probability."""
        self.begin_draw()
        value, chance = chances[self.branch(len(chances))]
        self._weight *= chance
        return value

    def begin_draw(self) -> None:
        self._count += 1
        if self._count > _MOST_DRAWS:
            self._refuse_size()
        if self.fixed_seed_at:
            self.refuse(f"a generator gets a fixed seed at {self.fixed_seed_at}, and then draws")

    def branch(self, count: int) -> int:
        """One of `count` alternatives, whose probability the caller accounts for."""
        if count == 1:
            return 0
        if self._position == len(self._script):
            self._script.append([0, count])
        choice, before = self._script[self._position]
        if before != count:
            self.refuse(f"the same call made different draws: {UNFOLLOWED}")
        self._position += 1
        return choice

    def refuse(self, reason: str) -> NoReturn:
        self._refusal = self._refusal or reason
        raise _Abandoned

    def _refuse_size(self) -> NoReturn:
        self.refuse(
            f"its draws, at {users_line()}, can fall in too many ways. A loop that draws until "
            "it succeeds has no end to enumerate; draw once, from the allowed values"
        )

    def _once(self, run: Callable[[], _Result]) -> _Result:
        self.continuous, self.fixed_seed_at, self._refusal = [], None, None
        self._position, self._count, self._equal_ways, self._weight = 0, 0, 1, ONE
        try:
            result = run()
        except (_Abandoned, Exception):  # NumPy may turn our exception into one of its own.
            if self._refusal is None:
                raise
        if self._refusal is not None:
            raise Unfollowable(self._refusal) from None
        if self._position < len(self._script):
            raise Unfollowable(f"the same call made different draws: {UNFOLLOWED}")
        return result

    def _probability(self) -> Fraction:
        chance = self._weight / self._equal_ways if self._equal_ways > 1 else self._weight
        for draw in self.continuous:
            chance = draw.probability if chance is ONE else chance * draw.probability
        return chance


def users_line() -> str:
    """The file and line of the innermost code on the stack that is the simulator's own."""
    frame = inspect.currentframe()
    while frame:
        module = frame.f_globals.get("__name__") or ""
        library = module.partition(".")[0] in _NOT_THE_USERS
        if not library and not module.startswith((__package__, "gymnasium.spaces", "gym.spaces")):
            return f"{frame.f_code.co_filename}, line {frame.f_lineno}"
        frame = frame.f_back
    return "an unknown place"
