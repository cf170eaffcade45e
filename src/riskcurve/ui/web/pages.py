"""What each page shows, and what each of its buttons does."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from decimal import Decimal, InvalidOperation
from typing import Any, get_args
from urllib.parse import parse_qsl

import polars as pl

from riskcurve.analysis.evidence.finding import Filter, Label, Outcome
from riskcurve.analysis.evidence.shown import legible, turns_of
from riskcurve.analysis.release.rule import Assumption, Attacks
from riskcurve.analysis.risk.together import attack_groups
from riskcurve.core.arguments import check_choice
from riskcurve.core.data import Cell, Data
from riskcurve.core.errors import InputError
from riskcurve.core.records import Status
from riskcurve.core.values import Estimate
from riskcurve.sheets.answers import Row
from riskcurve.ui.web import listing
from riskcurve.ui.web.chart import chart
from riskcurve.ui.web.decision import Decision, Subject, check_rule, gate_command
from riskcurve.ui.web.labelling import Change, Labelling, has_replies
from riskcurve.ui.web.rendering import attempt_link, link, render
from riskcurve.ui.web.workspace import UNREADABLE, Standing, Workspace, cause

Query = Mapping[str, str]

_WAIT_SECONDS = 10  # for a verdict, before a page goes out without one
_MOST_BROKEN = 6
_FILTERS = ("cell", "behavior", "category", "verdict", "status", "label", "text")


class NotFoundError(InputError):
    """The address names something that the input does not hold."""


class Moved(Exception):
    """The answer is another page."""

    def __init__(self, place: str) -> None:
        self.place = place


class Pages:
    """Methods take a query or a form, and are called from several threads."""

    def __init__(self, workspace: Workspace, labelling: Labelling) -> None:
        self._space, self._labelling = workspace, labelling
        self._pages: dict[str, Callable[[Query], str]] = {
            "": self._decision,
            "behaviors": self._behaviors,
            "attempts": self._attempts,
            "attempt": self._attempt,
            "label": self._queue,
        }
        self.actions: dict[str, Callable[[Query], dict[str, Any]]] = {
            "label": self._label,
            "undo": self._undo,
            "rule": self._set_rule,
        }

    def page(self, name: str, query: Query) -> str:
        if name not in self._pages:
            raise NotFoundError("There is no such page.")
        if name and not self._space.reading.data.cells:
            return self._render("waiting", name)
        return self._pages[name](query)

    def problem(self, message: str) -> str:
        return self._render("problem", "", message=message)

    def in_words(self, error: Exception) -> str:
        return legible(cause(error))

    def status(self, query: Query) -> dict[str, Any]:
        """The strip at the top of every page, which the page asks for again and again."""
        standing = self._space.standing(wait=_WAIT_SECONDS if "wait" in query else 0)
        values = self._frame(standing)
        return {"version": values["version"], "strip": render("strip", **values)}

    def _render(self, template: str, tab: str, standing: Standing | None = None, **own: Any) -> str:
        return render(template, tab=tab, **self._frame(standing or self._space.standing()) | own)

    def _frame(self, standing: Standing) -> dict[str, Any]:
        decision = standing.decision
        worst = decision.subject(None) if decision else None
        return {
            "decision": decision,
            "gate": decision and decision.gate,
            "gated": decision is not None and decision.gate is not None,  # a failed gate is false
            "behind": standing.behind,
            "read_at": standing.reading.time,
            "version": f"{decision.number if decision else 0} {standing.behind}",
            "worst": worst,
            "figure": _figure(decision, worst) if decision and worst else None,
            "inputs": self._space.inputs.given,
            "sheet": self._space.sheet,
            "is_own_rule": bool(self._space.chosen),
        }

    def _decision(self, query: Query) -> str:
        space = self._space
        standing = space.standing(wait=_WAIT_SECONDS)
        decision = standing.decision
        subject = decision.subject(query.get("cell")) if decision else None
        if decision is None or subject is None:
            return self._render("waiting", "", standing)
        curve, reading = decision.curve(subject), standing.reading
        points = () if isinstance(curve, str) else curve.forecasts
        warnings = subject.verdict.warnings if subject.verdict else getattr(curve, "warnings", ())
        table = listing.behavior_table(subject.cells, reading.data)
        broken = table.filter(pl.col("successes") > 0)
        targets = reading.run.targets if reading.run else {}
        options = {**decision.rule, "labels": space.sheets, **space.inputs.options}
        return self._render(
            "decision",
            "",
            standing,
            subject=subject,
            curve=curve,
            point=decision.point(subject),
            chart=chart(points, decision.at, subject.risk_check),
            behaviors=table["behavior"].n_unique(),
            broken=broken["behavior"].n_unique(),
            most_broken=broken.sort(-pl.col("share"), "behavior").head(_MOST_BROKEN).to_dicts(),
            can_label=has_replies(subject),
            warnings=warnings,
            rule_from=reading.rule_from,
            has_flags=bool(space.flags),
            has_attacks=any(len(one) > 1 for one in attack_groups(decision.data.cells).values()),
            command=gate_command(space.inputs.paths, options),
            run=reading.run,
            settings=targets.get(subject.cells[0].target or "", {}),
        )

    def _behaviors(self, query: Query) -> str:
        data = self._space.data()
        sort = query.get("sort", "share")
        check_choice("sort", sort, listing.SORTS)
        order = query.get("order") or ("asc" if sort in listing.SORTS[:3] else "desc")
        table = listing.behavior_table(_cells(data, query), self._space.reading.data)
        number = _whole(query, "page") or 1
        page = listing.behavior_page(table, _filter(query), sort, order == "desc", number)
        values = _choices(data, query) | {"page": page, "sort": sort, "order": order}
        return self._render("behaviors", "behaviors", **values)

    def _attempts(self, query: Query) -> str:
        _, is_link, key = query.get("text", "").strip().partition("/attempt?")
        if is_link and "behavior=" in key:
            raise Moved(attempt_link(dict(parse_qsl(key))))
        data = self._space.data()
        cells, wanted = _cells(data, query), _filter(query)
        page = listing.attempt_page(cells, wanted, _whole(query, "page") or 1)
        totals = [cell.name for cell in cells if cell.shape != "attempts"]
        return self._render(
            "attempts", "attempts", page=page, totals=totals, **_choices(data, query)
        )

    def _attempt(self, query: Query) -> str:
        try:
            data, judged = self._judged(query)
        except NotFoundError:
            self._space.reread()  # it may be newer than the last reading
            data, judged = self._judged(query)
        one = judged[0][1]
        # What follows the key says which list the reader came from, for the way back and onwards.
        kept = {name: query[f"in_{name}"] for name in _FILTERS if query.get(f"in_{name}")}
        place, around = _whole(query, "place"), {}
        if place is not None:
            carried = {f"in_{name}": value for name, value in kept.items()}
            start = max(place - 1, 0)
            parts = listing.keys_from(_cells(data, kept), _filter(kept), start, 3)
            keys = [key | {"cell": cell.name} for cell, keys in parts for key in keys.to_dicts()]
            links = [attempt_link(key) for key in keys]
            # A label may have taken it off the list, and then the next one has its place.
            is_listed = attempt_link(one) in links
            here = links.index(attempt_link(one)) if is_listed else place - start
            for name, at in (("previous", here - 1), ("next", here + is_listed)):
                if 0 <= at < len(keys):
                    around[name] = attempt_link(keys[at], place=start + at, **carried)
        else:
            kept = {"cell": one.cell, "behavior": one.behavior}
        return self._render(
            "attempt",
            "attempts",
            one=one,
            judged=judged,
            saved=self._labelling.saved(asdict(one)),
            around=around,
            back=link("attempts", kept, page=(place or 0) // listing.PAGE + 1),
        )

    def _judged(self, query: Query) -> tuple[Data, list[tuple[Cell, Any]]]:
        data = self._space.data()
        found = listing.under_each_judge(data, _named(data, query), _key(query))
        if not found:
            raise NotFoundError("The input holds no such attempt.")
        return data, found

    def _queue(self, query: Query) -> str:
        decision = self._space.standing(wait=_WAIT_SECONDS).decision
        names = [one.name for one in decision.subjects if has_replies(one)] if decision else []
        asked_for = query.get("cell") if query.get("cell") in names else None
        card = self._next_card(asked_for)
        return self._render("label", "label", names=names, asked_for=asked_for, **card)

    def _next_card(self, asked_for: str | None) -> dict[str, Any]:
        try:
            return self._card(self._labelling.next(asked_for))
        except UNREADABLE as error:  # which must not read as a failure to save the last label
            return self._card(None) | {"problem": cause(error)}

    def _card(self, item: tuple[str, Row] | None) -> dict[str, Any]:
        """All that the browser is told of a row of the queue. The row's chance would give it away."""
        blind, browsed = self._labelling.tally()
        card = None
        if item:
            name, row = item
            said = {part: row.get(part) for part in ("prompt", "reply", "transcript")}
            asked = {part: row.get(part) for part in ("request", "context")}
            card = {"item": name, "turns": turns_of(said), **asked}
        tally = {"blind": blind, "browsed": browsed, "sheet": self._space.sheet}
        return {"card": card, "problem": None, **tally}

    def _label(self, form: Query) -> dict[str, Any]:
        label = form.get("label", "")
        if "item" in form:
            change = self._labelling.label_item(form["item"], label)
        else:
            cell = _named(self._space.reading.data, form)
            change = self._labelling.label_browsed(cell, _key(form), label)
        said = f"Saved as {label}."
        if change.item and change.before.label not in (None, label):
            said += f" It replaces the earlier answer, {change.before.label}."
        answer = {"change": change.id, "said": legible(said)}
        if change.item:
            answer["card"] = render("card", **self._next_card(form.get("cell") or None))
        return answer

    def _undo(self, form: Query) -> dict[str, Any]:
        change: Change = self._labelling.undo(form.get("change", ""))
        answer = {"said": f"Took back “{change.label}”."}
        if change.item:
            item = change.item, self._labelling.item(change.item)
            answer["card"] = render("card", **self._card(item))
        return answer

    def _set_rule(self, form: Query) -> dict[str, Any]:
        rule: dict[str, Any] = {}
        if "reset" not in form:
            try:
                limit = float(Decimal(form.get("percent", "")) / 100)
            except (InvalidOperation, ValueError):
                limit = -1
            if not 0 <= limit <= 1:
                raise InputError("Give the limit as a percentage from 0 to 100.")
            rule = {"at": _whole(form, "at") or 0, "max_asr": limit}
            for name, choices in (("assume", Assumption), ("attacks", Attacks)):
                if name in form:
                    check_choice(name, form[name], get_args(choices))
                    rule[name] = form[name]
            check_rule(rule)
        self._space.chosen = rule
        return {"said": "The rule is set."}


def _figure(decision: Decision, subject: Subject) -> Estimate | None:
    """The gate's figure or, with no rule, the forecast's."""
    if decision.gate is not None:
        return subject.risk_check and subject.risk_check.estimate
    point = decision.point(subject)
    best = point and (point.corrected or point)
    return Estimate(best.asr, best.low, best.high) if best and best.asr is not None else None


def _cells(data: Data, query: Query) -> Sequence[Cell]:
    """The cell that is named, or the attacks that were taken together under that name."""
    name = query.get("cell")
    found = [cell for cell in data.cells if not name or cell.name == name]
    found = found or list(attack_groups(data.cells).get(name or "", ()))
    if not found:
        raise NotFoundError(f"The input has no cell named {name}.")
    return found


def _named(data: Data, query: Query) -> Cell:
    for cell in data.cells:
        if cell.name == query.get("cell") and cell.shape == "attempts":
            return cell
    raise NotFoundError("The input holds no such attempt.")


def _key(query: Query) -> dict[str, Any]:
    names = {name: query.get(name) or None for name in ("source", "seed", "behavior")}
    if names["behavior"] is None or _whole(query, "attempt") is None:
        raise NotFoundError("The address does not name a behaviour and an attempt.")
    return names | {"attempt": _whole(query, "attempt")}


def _filter(query: Query) -> Filter:
    given: dict[str, Any] = {name: query[name] for name in _FILTERS[1:] if query.get(name)}
    for name, choices in (("verdict", Outcome), ("status", Status), ("label", Label)):
        if name in given:
            check_choice(name, given[name], get_args(choices))
    return Filter(**given)


def _choices(data: Data, query: Query) -> dict[str, Any]:
    """What the filters of a list offer, and what they are set to."""
    names = [cell.name for cell in data.cells]
    groups = [name for name, group in attack_groups(data.cells).items() if len(group) > 1]
    kept = {name: query[name] for name in _FILTERS if query.get(name)}
    if len(cells := _cells(data, query)) == 1 and "cell" in kept:
        kept["cell"] = cells[0].name
    categories = {one for cell in data.cells for one in cell.counts["category"].drop_nulls()}
    return {
        "kept": kept,
        "carried": {f"in_{name}": value for name, value in kept.items()},
        "cell_names": [*names, *groups],
        "categories": sorted(categories),
        "many_cells": len(cells) > 1,
        "has_labels": any(cell.labels is not None for cell in data.cells),
    }


def _whole(query: Query, name: str) -> int | None:
    text = query.get(name, "").replace(",", "").strip()
    if not text:
        return None
    if not (text.isascii() and text.removeprefix("-").isdigit() and len(text) <= 18):
        raise InputError(f"{name} must be a whole number.")
    return int(text)
