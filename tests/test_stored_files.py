"""Files written by earlier releases must keep opening. Add to data/stored; never rewrite it."""

from fractions import Fraction

import pytest
from support import DATA

import cmarl_opt

STORED = DATA / "stored"


@pytest.mark.parametrize("game", ["pollution-tax.json", "pollution-tax.npz"])
def test_a_stored_game_certificate_and_policy_fit_together(game):
    proof, policy = STORED / "certificate.json.gz", STORED / "result.json"
    assert cmarl_opt.verify(proof, game=STORED / game).gap.upper == Fraction(8, 5)
    assert cmarl_opt.audit(STORED / game, policy, certificate=proof).value == 10
    assert cmarl_opt.load(STORED / game).agents[0].actions == ("clean", "dirty")
