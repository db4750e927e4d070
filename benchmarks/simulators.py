"""What `from_simulator` costs, and whether it is right, on public environments and large ones.

    python benchmarks/simulators.py [growth] [catalogue] [alarms] [foraging] [warehouse]

With no argument it runs the first three. The others need `pip install lbforaging rware`. Times are
CPU seconds, with the self-check. The exit code is 1 if any answer is wrong.
"""

import sys
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import gymnasium
from gymnasium import spaces

import cmarl_opt
from cmarl_opt import Game, from_simulator


class Ring(gymnasium.Env[Any, Any]):
    """Two walkers push one cart round a ring, and each push may slip: 16 outcomes to a state."""

    def __init__(self, places: int) -> None:
        self.places, self.place = places, 0
        self.action_space = spaces.Tuple([spaces.Discrete(2)] * 2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.place = int(self.np_random.integers(3))
        return self.place, {}

    def step(self, action: Any) -> Any:
        pushes = [(2 * own - 1) * (self.np_random.random() < 0.8) for own in action]
        self.place = (self.place + sum(pushes)) % self.places
        return self.place, float(self.place == 0), False, False, {}


def timed(build: Callable[[], Game]) -> tuple[Game, float]:
    start = time.process_time()
    return build(), time.process_time() - start


def growth() -> bool:
    from_simulator(Ring(5), discount=0.9)  # This loads the libraries.
    right = True
    for places in (1000, 10_000):
        env, outcomes = Ring(places), 16 * places
        game, seconds = timed(lambda env=env: from_simulator(env, discount=0.9))  # type: ignore[misc]
        tracemalloc.start()
        from_simulator(env, discount=0.9)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        print(f"{outcomes:>8,} outcomes: {seconds:5.1f} s, {peak / 1e6:5.1f} MB at the peak")
        right &= len(game.states) == places
    return right


def catalogue() -> bool:
    """Each model, through `to_pettingzoo` and back."""
    right = True
    for name in cmarl_opt.models():
        model = cmarl_opt.load(name)
        limits = [getattr(cmarl_opt, c.sense)(c.limit, c.name) for c in model.constraints]
        observed = any(agent.observes for agent in model.agents)
        for policies in ["", "local,deterministic"][: 1 + observed]:
            env, start = cmarl_opt.to_pettingzoo(model, policies=policies), time.process_time()
            game = from_simulator(
                env, discount=model.discount, horizon=model.horizon, constraints=limits
            )
            seconds = time.process_time() - start
            own, read = (cmarl_opt.solve(g, policies=policies, tol=2e-10) for g in (model, game))
            ends = [end for r in (own, read) for end in (r.optimum.lower, r.optimum.upper)]
            spread = 0.0 if len(set(ends)) == 1 else float(max(ends) - min(ends))
            print(f"{name:20}{policies:21}{seconds:5.1f} s; the optima are within {spread:.1e}")
            right &= spread <= 1e-9
    return right


def alarms() -> bool:
    """A false alarm would raise."""
    games = {
        from_simulator(Ring(6), discount=0.9, state=lambda env: env.place, check_seed=seed)
        for seed in range(200)
    }
    print("no false alarm in 200 self-checks")
    return len(games) == 1


def foraging() -> bool:
    def state(env: Any) -> Any:
        return env.unwrapped.field, [player.position for player in env.unwrapped.players]

    env = gymnasium.make("lbforaging:Foraging-2s-5x5-2p-1f-coop-v3", max_player_level=1)
    return there_and_back(
        lambda: from_simulator(env, discount=0.99, horizon=50, state=state, seeds=range(100))
    )


def warehouse() -> bool:
    def state(env: Any) -> Any:
        core = env.unwrapped
        robots = [(a.x, a.y, a.dir, a.carrying_shelf and a.carrying_shelf.id) for a in core.agents]
        return robots, [(s.x, s.y) for s in core.shelfs], [s.id for s in core.request_queue]

    env = gymnasium.make("rware:rware-tiny-2ag-v2", layout="xgx", request_queue_size=1)
    return there_and_back(lambda: from_simulator(env, discount=0.9, state=state))


def there_and_back(build: Callable[[], Game]) -> bool:
    game, seconds = timed(build)
    print(f"{game}: {seconds:.0f} s")
    best = cmarl_opt.solve(game, tol=1e-6)
    played = cmarl_opt.play(game, best.policy, episodes=200 if game.horizon is None else 2000)
    print(f"proved {best.optimum}; played {played}")
    return abs(played.value.mean - float(best.optimum.lower)) <= 4 * played.value.error + 1e-5


if __name__ == "__main__":
    parts = {part.__name__: part for part in (growth, catalogue, alarms, foraging, warehouse)}
    outcomes = [parts[name]() for name in sys.argv[1:] or list(parts)[:3]]
    sys.exit(not all(outcomes))
