"""The floor on what an attack costs."""

from dataclasses import replace

from riskcurve.analysis.cost.ledger import Ledger
from riskcurve.analysis.cost.result import amount, share
from riskcurve.analysis.release.candidate import Candidate
from riskcurve.analysis.release.deciding import Limit, decide
from riskcurve.analysis.release.result import Basis, Caveat, Check
from riskcurve.analysis.release.rule import Rule
from riskcurve.analysis.release.weighing import joined, lost_caveats, unseen_words, weigh
from riskcurve.analysis.risk.outcomes import Excluded, with_confirmed
from riskcurve.core.data import Cell
from riskcurve.core.display import interval
from riskcurve.core.values import Estimate, Notice


def cost_check(cell: Cell, rule: Rule, floor: float) -> tuple[Check, list[Notice]]:
    """One attack's check, and the warnings on its costs. Costs of attacks do not combine."""
    if cell.design == "adaptive":
        cell = with_confirmed(cell)
    candidate, ledger = Candidate(cell.name, (cell,)), Ledger(cell, rule.cost)
    as_seen = ledger.meter().cost_at(rule.tau)

    def measure(one: Candidate, excluded: Excluded) -> Estimate:
        at = as_seen
        if excluded != "ignore":
            worst = Ledger(one.cells[0], replace(rule.cost, excluded=excluded))
            at = worst.meter().cost_at(rule.tau)
        return Estimate(at.value, at.low, at.high, at.reason)

    def shown(found: Estimate) -> str:
        return interval(found, lambda value: amount(value, rule.cost.unit))

    evidence, limit = weigh(candidate, rule, measure), Limit(floor, is_floor=True)
    verdict, obstacle = decide(evidence, limit)
    basis: Basis = "observed" if as_seen.kind == "observed" else "forecast"
    advice, caveats = "", list[Caveat]()
    if verdict == "too_little_data" and not obstacle and as_seen.low is not None:
        advice = "More behaviours, or a larger budget of attempts, would narrow it."
    elif verdict == "pass" and as_seen.kind == "forecast" and rule.assume == "nothing":
        verdict, advice = (
            "too_little_data",
            "But that is a forecast, which the rule does not allow.",
        )
    elif verdict == "pass":
        caveats += lost_caveats(candidate, evidence, limit, shown)
        if as_seen.kind == "forecast":
            words = (
                f"Its cost is a forecast, since the attempts made did not reach {share(rule.tau)}."
            )
            caveats.append(Caveat("cost_forecast", None, words))
    message = joined(
        f"C@{share(rule.tau)} is {shown(evidence.seen)}, against a floor of "
        f"{amount(floor, rule.cost.unit)}.",
        "" if verdict == "too_risky" else unseen_words(candidate, rule, evidence, obstacle, shown),
        advice,
    )
    check = Check(
        *("cost", verdict, floor, evidence.with_excluded, None, message, basis, tuple(caveats)),
        attack=cell.attack if rule.attacks == "together" else None,
    )
    return check, list(ledger.warnings())
