"""Search a restricted class, for the proofs of its optimum and its dual."""

from dataclasses import replace
from functools import partial

from cmarl_opt._base.numbers import ONE
from cmarl_opt._proof.parts import LowerBound, Proof
from cmarl_opt._search.claims import rounded_claims
from cmarl_opt._search.found import Found, Task
from cmarl_opt._search.free.certify import certify_dual

from .dual import DualSearch
from .optimum import OptimumSearch
from .row_game import RowGame
from .search import ClassSearch
from .trees import is_played_once, pure_twin


def certify(task: Task) -> Found:
    tied, dual_reason = task.space.policy_class.tied, None
    if not tied:
        half = replace(task, budget=task.budget.part(0.5), progress=None)
        dual_proof, dual_reason = certify_dual(half)
    game = RowGame(task.space)
    if is_played_once(task.space) and not len(game.missable):
        game = pure_twin(game)
    optimum = OptimumSearch(game, task)
    reason = task.attempt(optimum.begin)
    dual = DualSearch(optimum, task) if tied and len(game.missable) else None
    search = ClassSearch(optimum, dual, task)
    reason = reason or task.attempt(search.run)

    incumbent, upper = optimum.incumbent, search.upper
    incumbent.finish()
    width = task.tolerance.width(*search.ends())
    claims = partial(rounded_claims, unit=game.scaling.unit, tolerance=width)
    low, high = claims(incumbent.value, upper.value)
    proof = Proof(incumbent.lower_bound(low), upper.proved(high))
    if dual:
        value, mixture = dual.pool.proved()
        low, high = claims(value, dual.upper.value)
        above = proof.upper if dual.upper == upper else dual.upper.proved(high)
        dual_proof = Proof(LowerBound(low, mixture=mixture), above)
    elif tied:  # With no limit to miss, the dual is the optimum.
        alone = [(ONE, proof.lower.witness)] if proof.lower.witness else []
        dual_proof = Proof(LowerBound(low, mixture=alone), proof.upper)
    return Found(proof, dual_proof, reason or dual_reason, incumbent.nearest, search.nodes)
