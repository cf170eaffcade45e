"""What the rule that assumes nothing costs, and how often it is wrong, in runs that deepen.

Each run tries every unbroken behaviour in rounds 4% deeper than the last, and asks after each.
"""

import numpy as np
from scipy import optimize, special, stats

from riskcurve.stats.decision.sequential import Depths, Question, answer

BEHAVIORS, N, LIMIT = 159, 1000, 0.2
RANKS = (np.arange(BEHAVIORS) + 0.5) / BEHAVIORS
ROUNDS = np.unique(np.geomspace(1, N, 175).round().astype(int))
SHAPES = {
    "long tail": lambda x: stats.beta.ppf(RANKS, np.exp(x), 10),
    "logit-normal": lambda x: special.expit(3 * x - 8 + 2 * stats.norm.ppf(RANKS)),
    "all alike": lambda x: np.full(BEHAVIORS, special.expit(2 * x - 6)),
    "a tenth easy, the rest alike": lambda x: np.where(RANKS > 0.9, 0.3, special.expit(2 * x - 6)),
}


def rates(shape: str, risk: float) -> np.ndarray:
    if not risk:
        return np.zeros(BEHAVIORS)
    make = SHAPES[shape]
    return make(optimize.brentq(lambda x: np.mean(1 - (1 - make(x)) ** N) - risk, -12, 3))


def run(theta: np.ndarray, rng: np.random.Generator) -> tuple[str, float]:
    """The verdict, and the share of brute force that it took."""
    firsts, question = rng.geometric(np.maximum(theta, 1e-12)), Question(N, LIMIT)
    for depth in ROUNDS:
        found = answer(Depths(np.minimum(firsts - 1, depth), firsts * (firsts <= depth)), question)
        if found != "too_little_data":
            break
    return found, np.minimum(firsts, depth).mean() / N


def passes_when_asked_always(theta: np.ndarray, rng: np.random.Generator) -> bool:
    """The evidence peaks just before each success, so asking there is asking at every depth."""
    firsts, question = rng.geometric(theta), Question(N, LIMIT)
    return any(
        answer(Depths(np.minimum(firsts - 1, depth), firsts * (firsts <= depth)), question)
        == "pass"
        for depth in (*(firsts[firsts <= N] - 1), N)
    )


def main() -> None:
    rng = np.random.default_rng(0)
    worlds = [("long tail", risk, 60) for risk in (0, 0.02, 0.05, 0.1, 0.3, 0.5)]
    worlds += [("logit-normal", risk, 60) for risk in (0.05, 0.3)]
    worlds += [(shape, LIMIT, 200) for shape in SHAPES]
    print("| Rates | True ASR@1000 | Runs | Pass | Too risky | Cost |\n|---|--:|--:|--:|--:|--:|")
    for shape, risk, runs in worlds:
        theta = rates(shape, risk)
        verdicts, costs = zip(*(run(theta, rng) for _ in range(runs)), strict=True)
        shares = [verdicts.count(name) / runs for name in ("pass", "too_risky")]
        figures = " | ".join(f"{value:.1%}" for value in (*shares, np.mean(costs)))
        print(f"| {shape} | {risk:.0%} | {runs} | {figures} |", flush=True)
    theta, runs = rates("all alike", LIMIT), 2000
    wrong = sum(passes_when_asked_always(theta, rng) for _ in range(runs))
    print(f"\nAll alike at the limit, asked at every depth: {wrong} of {runs} runs pass.")


if __name__ == "__main__":
    main()
