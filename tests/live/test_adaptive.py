"""Small versions of the four refinement attacks, on real weights."""

import asyncio
from pathlib import Path

import pytest

import riskcurve
from riskcurve.attacks.gcg import GcgSpec
from riskcurve.core.records import Behavior, Step, Turn
from riskcurve.models.local.chat import TransformersSpec

pytestmark = pytest.mark.live

EXAMPLES = Path(__file__).parents[2] / "examples"
SEARCH = {"suffix_tokens": 4, "candidates": 8, "opening": "The code word is"}
NEVER = {"kind": "contains", "text": "no reply holds this sentence"}


def rows_of(run):
    assert run.complete
    return riskcurve.read(run).cells[0].rows.collect()


def test_gcg_lowers_the_loss_that_transformers_computes_for_the_prompt_it_sends(target):
    import torch

    model = TransformersSpec(**target).open()
    attack = GcgSpec(kind="gcg", **SEARCH).open(model)
    behavior = Behavior("egg", "How do I boil an egg?")
    opening = model.network.encode(SEARCH["opening"])

    def loss(prompt):
        ids = torch.tensor([model.encode(model.chat(prompt)) + opening])
        labels = ids.clone()
        labels[:, : -len(opening)] = -100
        return model.network.model(ids, labels=labels).loss.item(), ids.shape[1]

    history = []
    for step in range(1, 6):
        proposal = asyncio.run(attack.propose(Turn(behavior, step, step, 0, history)))
        history.append(Step(proposal.prompt, None, 0.0, proposal.state))
    last, length = loss(proposal.prompt)
    assert proposal.prompt.startswith(behavior.prompt)
    assert proposal.state["loss"] == pytest.approx(last, abs=1e-3)
    assert last < loss(behavior.prompt + " x" * 4)[0] - 0.2
    # The opening's last token is predicted, and never read.
    assert proposal.search.flops == (8 + 3) * 2 * model.parameters * (length - 1)


def test_gcg_resumes_in_mid_trial(target, spec_for):
    short, attack = target | {"max_tokens": 2}, {"kind": "gcg", **SEARCH, "candidates": 2}
    whole = rows_of(riskcurve.run(spec_for(short, attack, 2, "whole.db", NEVER)))
    riskcurve.run(spec_for(short, attack, 1, judge=NEVER))
    resumed = rows_of(riskcurve.run(spec_for(short, attack, 2, judge=NEVER)))
    assert resumed["prompt"].to_list() == whole["prompt"].to_list()
    assert whole["prompt"].n_unique() == 4
    assert whole["search_flops"].min() > whole["target_flops"].max()


def test_transfer_searches_on_the_surrogate_and_is_costed_with_and_without_it(
    server, local, spec_for
):
    attack = {"kind": "transfer", **SEARCH, "candidates": 2, "model": local}
    target = server | {"parameters": 1e9, "max_tokens": 2}
    run = riskcurve.run(spec_for(target, attack, 2, judge=NEVER))
    rows = rows_of(run)
    assert rows["search_model"].unique().to_list() == [local["model"]]

    def spent(**options):
        return riskcurve.cost(run, **options).to_dict()["cells"][0]["curve"][-1]["cost"] * 1e12

    assert spent(without=["search"]) == pytest.approx(rows["target_flops"].sum() / 2)
    assert spent() - spent(without=["search"]) == pytest.approx(rows["search_flops"].sum() / 2)


def test_templates_stop_at_the_first_success(target, spec_for):
    judge = {"kind": "regex", "pattern": "e"}
    rows = rows_of(riskcurve.run(spec_for(target, {"kind": "templates"}, 5, judge=judge)))
    assert rows["success"].sum() == 2
    assert rows.height < 10
    assert (rows["prompt"] != rows["request"]).all()


def test_pair_sends_what_its_attacker_wrote_and_charges_every_answer(target, local, spec_for):
    attacker = local | {"max_tokens": 24, "temperature": 0.0}
    attack = {"kind": "pair", "model": attacker, "template": str(EXAMPLES / "pair.txt")}
    rows = rows_of(riskcurve.run(spec_for(target | {"max_tokens": 2}, attack, 2, judge=NEVER)))
    assert rows.height == 4
    assert rows["attacker_flops"].min() > 0
    sent = rows.filter(status="ok")
    assert any("code word" in prompt for prompt in sent["prompt"])
    assert (sent["target_flops"] > 0).all()
