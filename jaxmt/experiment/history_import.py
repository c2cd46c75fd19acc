"""Recovering the history of a run that release 0.1.0 finished, which stored only its `results.json`."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxmt.config import flatten
from jaxmt.experiment.history import History, Plan, Round, select_training_settings

_METHODS_BY_SYSTEM = {
    "baseline": "baseline",
    "multilingual": "multilingual",
    "fine-tuning": "fine_tuning",
    "back-translation": "back_translation",
    "ensemble": "ensemble",
    "length penalty": "length_penalty",
    "reranking": "rerank",
    "MBR": "mbr",
}  # all that `run.methods=auto` can choose


def import_history(
    history: History, results_path: Path, config: ConfigDict, methods: list[str], plannable: Collection[str]
) -> None:
    """Fills in an empty `history` if `results_path` describes the same run, with any budget of its units.

    Args:
        history: Receives the plan and one finished round.
        results_path: A `results.json`, which need not exist.
        config: The command's settings, before planning.
        methods: Those of `config`.
        plannable: The names of the settings that the recipe may choose.
    """
    try:
        results = json.loads(results_path.read_bytes())
        if "time" not in results:  # which every run with a history records
            _import_results(history, results, config, methods, plannable)
    except (OSError, ValueError, KeyError, TypeError):
        return  # the run is planned again, as in an empty directory


def _import_results(
    history: History,
    results: dict[str, Any],
    config: ConfigDict,
    methods: list[str],
    plannable: Collection[str],
) -> None:
    stored = results["config"]
    current = json.loads(json.dumps(flatten(config)))
    budget = {unit: stored[f"budget.{unit}"] for unit in config.budget}
    settings = {name: stored[name] for name in plannable if name in stored}
    if budget["minutes"] and not config.budget.epochs:  # the recipe's limit, if it set one
        settings["budget.epochs"] = budget["epochs"]
        budget["epochs"] = 0.0
    fixed_names = select_training_settings(config).keys() - settings.keys()
    if any(stored.get(name, current[name]) != current[name] for name in fixed_names):
        return
    if any(bool(limit) != bool(config.budget[unit]) for unit, limit in budget.items()):
        return
    system_names = {name for direction in results["directions"].values() for name in direction["systems"]}
    completed = [method for name, method in _METHODS_BY_SYSTEM.items() if name in system_names]
    metrics = {name for model in results["models"].values() for name in model["valid"][0]}
    directions = sorted(name.removesuffix(" chrF") for name in metrics if name.endswith(" chrF"))
    history.plan = Plan(settings, completed if config.run.methods == "auto" else methods, directions)
    history.rounds = [Round(budget, budget, True, completed)]
