import pytest

from jaxmt.config import command_overrides, load_config
from jaxmt.experiment.history import History, Plan, Round, get_history_path

PLAN = Plan({"model.width": 192}, ["baseline"], ["en-qaa"])


def make_budget(unit, limit):
    return {"minutes": 0, "epochs": 0, "steps": 0} | {unit: limit}


@pytest.mark.parametrize(
    ("unit", "limits", "is_finished", "trained_seconds", "new_limit", "expected", "keeps_plan"),
    [
        ("minutes", [10], True, 500, 10, [(10, 10)], True),
        ("minutes", [10], True, 500, 12, [(10, 10), (12, 12)], True),
        ("minutes", [10], True, 500, 5, [(10, 10)], True),
        ("minutes", [10], False, 100, 12, [(10, 12)], True),
        ("minutes", [10], False, 100, 5, [(10, 5)], True),
        ("minutes", [600], False, 20, 6, [(6, 6)], False),
        ("minutes", [3], False, 0, 600, [(600, 600)], False),
        ("minutes", [10, 60], False, 600, 20, [(10, 10), (60, 20)], True),
        ("minutes", [10, 60], False, 600, 10, [(10, 10)], True),
        ("steps", [40], True, 5, 60, [(40, 40), (60, 60)], True),
        ("steps", [40], False, 5, 60, [(40, 40), (60, 60)], True),
        ("steps", [40], False, 5, 20, [(20, 20)], False),
    ],
)
def test_a_new_budget_updates_the_rounds(
    tmp_path, unit, limits, is_finished, trained_seconds, new_limit, expected, keeps_plan
):
    rounds = [Round(make_budget(unit, limit), make_budget(unit, limit), True) for limit in limits]
    rounds[-1].is_finished = is_finished
    history = History(tmp_path, PLAN, rounds)
    history.adopt_budget(make_budget(unit, new_limit), trained_seconds)
    assert [(entry.initial_budget[unit], entry.budget[unit]) for entry in history.rounds] == expected
    assert (history.plan is PLAN) == keeps_plan


def test_a_saved_history_loads_the_same(tmp_path):
    budget = make_budget("minutes", 10)
    history = History(tmp_path / "history.json", PLAN, [Round(budget, budget, True, ["baseline"])])
    history.save()
    assert History.load(history.path) == history


def test_a_damaged_history_is_empty(tmp_path):
    (tmp_path / "history.json").write_text("")
    assert History.load(tmp_path / "history.json").rounds == []


@pytest.mark.parametrize(
    ("budget", "overrides", "is_same"),
    [
        ({"minutes": 12}, {}, True),
        ({"minutes": 12}, {"decoding.beam_size": 3, "device": "cpu"}, True),
        ({"minutes": 10}, {"model.dropout": 0.1}, False),
        ({"minutes": 10}, {"seed": 1}, False),
        ({"steps": 10}, {}, False),
    ],
)
def test_a_history_belongs_to_the_training_settings_and_the_budget_unit(tmp_path, budget, overrides, is_same):
    def get_path(budget, overrides):
        config = load_config(overrides=overrides | command_overrides(**budget))
        return get_history_path(tmp_path, config, overrides, {})

    assert (get_path(budget, overrides) == get_path({"minutes": 10}, {})) == is_same
