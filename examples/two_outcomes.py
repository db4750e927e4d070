"""Each of two algorithms fails on a game where the other succeeds."""

import cmarl_opt
from cmarl_opt.algorithms import Algorithm, Primal, PrimalDual, run

# The primal method stalls on example2 only if the two probabilities of action 0 sum to 1.
for name, p, q in [("example1", 0.7, 0.7), ("example2", 0.5, 0.5), ("example2", 0.501, 0.5)]:
    result = cmarl_opt.solve(name)
    gaps = ", ".join(str(gap.bounds) for gap in cmarl_opt.advantage_gaps(name))
    print(f"{name} from ({p}, {q}): optimum {result.optimum}, Δ = {result.gap}, ζ = {gaps}")
    primal, steps = (Primal(step=0.001), 5000) if name == "example1" else (Primal(), 1000)
    algorithms: dict[str, Algorithm] = {"primal-dual": PrimalDual(), "primal": primal}
    for label, algorithm in algorithms.items():
        iterates = run(algorithm, name, steps=steps, start=[[[p, 1 - p]], [[q, 1 - q]]])
        best = cmarl_opt.audit_run(name, iterates, certificate=result.certificate).best_feasible
        print(f"  {label}:", f"best feasible {float(best.value):.4f}" if best else "never feasible")
