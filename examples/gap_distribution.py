"""How often is the gap positive, and how does it shrink with the number of states?

This certifies 200 random games into the folder `certificates`, and draws `gaps.png`.
"""

from matplotlib.figure import Figure

import cmarl_opt

SIZES, SEEDS = (2, 4, 8, 16, 32), range(40)

games = {
    (states, seed): cmarl_opt.generators.random_game(states, (2, 2), 2, seed=seed)
    for states in SIZES
    for seed in SEEDS
}
outcomes = cmarl_opt.batch(games.values(), "certificates", tol=1e-6).games

figure = Figure(figsize=(5, 3.6), layout="constrained")
axes, labels = figure.subplots(), []
for position, states in enumerate(SIZES):
    gaps = (outcomes[games[states, seed].name].gap for seed in SEEDS)
    positive = [float(gap.lower) for gap in gaps if gap and gap.lower > 0]
    print(f"{states} states: the gap is proved positive in {len(positive)} of {len(SEEDS)} games")
    axes.boxplot(positive, positions=[position], widths=0.5, showfliers=False)
    axes.plot([position] * len(positive), positive, ".", color="#0072B2", alpha=0.5)
    labels.append(f"{states}\n{len(positive) / len(SEEDS):.0%}")
axes.set_xticks(range(len(SIZES)), labels)
axes.set(xlabel="states, and the share with a positive gap", ylabel="duality gap", yscale="log")
cmarl_opt.plots.save(figure, "gaps.png")
