import dataclasses
import math
import re
import types

import pytest

from jaxmt.backend.selection import Backend
from jaxmt.config import load_config
from jaxmt.experiment import experiment as experiments
from jaxmt.experiment import recipe as recipes
from jaxmt.experiment import timetable
from jaxmt.experiment.corpora import read_corpora
from jaxmt.experiment.costs import VALIDATION_OVERHEAD, operations
from jaxmt.experiment.experiment import Experiment
from jaxmt.experiment.methods import METHODS, chosen_methods
from jaxmt.experiment.recipe import Recipe
from jaxmt.experiment.stages import Stages
from jaxmt.training.timing import StepTiming


@pytest.fixture
def planned(corpus, tmp_path, monkeypatch):
    """Plans a run on a machine that takes about a minute for an epoch of the corpus."""

    def plan(
        minutes,
        speed=9e8,
        step_seconds=0,
        compile_seconds=15,
        config="default",
        pairs="en-qaa,qaa-en",
        **overrides,
    ):
        def time_training(task, config):
            """A step takes `step_seconds`, plus its operations at `speed`."""
            tokens = config.training.batch_tokens
            seconds = step_seconds + 3 * tokens * operations(task.loss.architecture, 1) / speed
            return StepTiming(tokens / seconds, compile_seconds)

        monkeypatch.setattr(experiments, "time_training", time_training)
        given = {"data.paths": corpus, "data.pairs": pairs, "budget.minutes": minutes, "budget.epochs": 0}
        config = load_config(config, given | {"precision": "bfloat16"} | overrides)
        both = load_config(config, {"data.pairs": "en-qaa,qaa-en"})
        recipe, corpora = Recipe(config, overrides), read_corpora(both, tmp_path)
        recipe.size_vocabulary(corpora)
        experiment = Experiment(config, chosen_methods(config), corpora, Stages(tmp_path, 0))
        recipe.plan(experiment)
        return experiment

    return plan


def test_more_time_buys_a_larger_model_more_dropout_slower_searches_and_then_an_ensemble(planned):
    short, long, vast = planned(2), planned(60), planned(20_000)
    assert short.config.model.width < long.config.model.width
    assert 0 == short.config.model.dropout < long.config.model.dropout
    assert "mbr" not in short.methods
    assert long.methods == ["multilingual", "length_penalty", "rerank", "mbr"]
    assert ("ensemble" in vast.methods, vast.config.run.ensemble_size) == (True, 8)
    assert (long.config.budget.epochs, vast.config.budget.epochs) == (0, 240)


@pytest.mark.parametrize(
    ("passes", "width", "dropout"),
    [(5, 256, 0), (10, 256, 0.1), (20, 256, 0.2), (20, 128, 0.1), (80, 256, 0.3)],
)
def test_dropout_rises_with_each_doubling_of_the_passes_and_with_the_width(planned, passes, width, dropout):
    assert planned(0, **{"budget.epochs": passes, "model.width": width}).config.model.dropout == dropout


def test_fewer_lines_to_choose_by_come_before_doing_without_a_search(planned):
    economies = [(e.config.tuning.lines, len(e.methods)) for e in map(planned, (100, 18, 2))]
    assert economies == [(2000, 4), (500, 3), (100, 2)]


def test_reranking_comes_back_when_there_is_no_time_for_mbr(planned):
    plans = [planned(minutes, speed=9e7).methods[1:] for minutes in (120, 60, 10)]
    assert plans == [["length_penalty", "mbr"], ["length_penalty", "rerank"], ["length_penalty"]]


# Platform, compute capability, device count, sustained operations a second, fixed seconds a step, and
# seconds to compile. These are plausible throughputs to plan with, not measurements.
MACHINES = {
    "laptop": ("cpu", None, 1, 1.2e11, 0.1, 12),
    "T4": ("gpu", "7.5", 1, 3e12, 0.01, 60),
    "H100": ("gpu", "9.0", 1, 3e14, 0.0015, 35),
    "TPU v5e-8": ("tpu", None, 8, 5e14, 0.002, 40),
}


@pytest.fixture
def plan_on(planned, monkeypatch):
    """Plans for a corpus whose epoch has `epoch_tokens`, by default those of 21,000 pairs both ways."""

    def plan(machine, minutes, epoch_tokens=1_300_000, config="default"):
        platform, capability, device_count, *timing = MACHINES[machine]
        device = types.SimpleNamespace(platform=platform, compute_capability=capability)
        monkeypatch.setattr(
            recipes, "select_backend", lambda *_: Backend.for_devices([device] * device_count)
        )

        def count_tokens(_experiment, texts):  # valid and test have 1,000 lines of 30 tokens
            return sum(epoch_tokens // 2 if len(text) > 100 else 30_000 for text in texts)

        monkeypatch.setattr(Experiment, "target_tokens", count_tokens)
        return planned(minutes, *timing, config=config)

    return plan


@pytest.mark.parametrize(
    ("machine", "minutes", "layers", "width", "batch_tokens", "model_count"),
    [
        ("laptop", 60, 2, 192, 2048, 1),
        ("laptop", 240, 3, 256, 4096, 1),
        ("T4", 10, 3, 256, 8192, 1),
        ("T4", 60, 3, 256, 16_384, 2),
        ("H100", 5, 3, 256, 8192, 1),
        ("H100", 60, 6, 512, 16_384, 8),
        ("TPU v5e-8", 60, 6, 512, 32_768, 8),
    ],
)
def test_the_plan_follows_the_throughput(plan_on, machine, minutes, layers, width, batch_tokens, model_count):
    experiment = plan_on(machine, minutes)
    config = experiment.config
    assert (config.model.encoder_layers, config.model.width) == (layers, width)
    assert config.training.batch_tokens == batch_tokens
    assert (config.run.ensemble_size if "ensemble" in experiment.methods else 1) == model_count


@pytest.mark.parametrize("machine", ["T4", "H100"])
def test_an_hour_on_a_gpu_goes_mostly_to_training(plan_on, machine):
    experiment = plan_on(machine, 60)
    epochs = experiment.config.run.ensemble_size * (experiment.config.budget.epochs or math.inf)
    assert experiment.costs.training(experiment.architecture, epochs * 1_300_000) > 30 * 60


@pytest.mark.parametrize(("machine", "minutes"), [("laptop", 3), ("laptop", 60), ("H100", 60)])
def test_training_steps_get_at_least_60_percent_of_the_budget(plan_on, monkeypatch, machine, minutes):
    experiment = plan_on(machine, minutes)
    monkeypatch.setattr(Stages, "seconds", 60)
    step_seconds = 0
    for name in timetable.schedule_methods(experiment, minutes):
        if METHODS[name].share:
            experiment.models[name] = {"step_seconds": experiment.allowance.min_step_seconds}
            step_seconds += experiment.allowance.min_step_seconds
    assert step_seconds >= 0.6 * 60 * minutes


def test_no_time_is_reserved_for_a_search_that_cannot_fit(plan_on):
    experiment = plan_on("laptop", 10)
    alone, with_search = (
        timetable.divide_time(experiment, methods, 600, 366)
        for methods in (["multilingual"], ["multilingual", "noisy_channel"])
    )
    assert with_search == alone


def test_all_methods_in_a_short_budget_name_their_time_and_leave_one_model_the_training(plan_on):
    experiment = plan_on("laptop", 20, config="all_methods")
    assert [name for name in experiment.methods if METHODS[name].share] == ["multilingual"]
    assert "length_penalty" in experiment.methods
    assert re.search(r"need about --minutes \d+ .* leaves out baseline", experiment.notes[0])


def test_all_methods_fit_the_time_that_they_ask_for(plan_on):
    minutes = int(re.search(r"--minutes (\d+)", plan_on("laptop", 20, config="all_methods").notes[0])[1])
    experiment = plan_on("laptop", minutes, config="all_methods")
    assert experiment.methods == chosen_methods(experiment.config)


def test_a_budget_that_fixed_costs_would_exceed_is_announced(plan_on):
    assert "The run needs about" in plan_on("T4", 3).notes[0]
    assert plan_on("laptop", 30).notes == []


def test_a_small_corpus_keeps_a_small_model_and_batch_on_a_fast_machine(plan_on):
    config = plan_on("TPU v5e-8", 60, epoch_tokens=60_000).config
    assert (config.model.width, config.training.batch_tokens) == (256, 2048)


def test_a_run_without_minutes_times_nothing(planned):
    assert not hasattr(planned(0, **{"budget.steps": 100}), "costs")


def test_a_reverse_direction_that_only_helps_is_fine_tuned_away_unless_back_translation_does_it():
    def methods(pairs, **more):
        return chosen_methods(load_config(overrides={"data.pairs": pairs} | more))[1]

    assert (methods("en-qaa"), methods("en-qaa,qaa-en")) == ("fine_tuning", "length_penalty")
    assert methods("en-qaa", **{"data.mono": "qaa=file"}) == "back_translation"


def test_a_short_run_does_without_a_reverse_direction_that_was_not_asked_for(planned):
    short, long = (planned(minutes, pairs="en-qaa") for minutes in (1, 60))
    assert (short.methods[0], "fine_tuning" in short.methods, len(short.corpora.valid)) == (
        "baseline",
        False,
        1,
    )
    assert (long.methods[:2], len(long.corpora.valid)) == (["multilingual", "fine_tuning"], 2)


def test_fine_tuning_has_its_share_of_a_short_time_and_six_passes_of_a_long_one(planned):
    experiment = planned(60, pairs="en-qaa")
    own = [text for text in experiment.corpora.train if text.direction in experiment.directions]
    one_pass = experiment.costs.training(experiment.architecture, experiment.target_tokens(own))

    def passes_left_for_it(passes):
        floor = passes * one_pass / VALIDATION_OVERHEAD
        return passes - timetable.divide_time(experiment, experiment.methods[:2], 0, floor) / one_pass

    assert list(map(passes_left_for_it, (10.5, 1000))) == pytest.approx([2.5, 6])


@pytest.mark.parametrize(
    ("minutes_gone", "searches"),
    [(1, ["length_penalty", "rerank", "mbr"]), (60, ["length_penalty"]), (63, [])],
)
def test_only_the_length_penalty_is_worth_a_small_overrun(planned, monkeypatch, minutes_gone, searches):
    experiment = planned(60)
    monkeypatch.setattr(Stages, "seconds", 60 * minutes_gone)
    assert list(timetable.schedule_methods(experiment, 60)) == ["multilingual", *searches]


def test_a_resumed_run_keeps_its_plan_though_the_machine_has_changed(planned):
    assert planned(2).config == planned(2, speed=2e12).config != planned(2.01, speed=2e12).config
    assert planned(2).config.model != planned(2.01).config.model


def test_what_the_user_sets_stands_even_if_it_is_the_default(planned):
    config = planned(2, **{"model.dropout": 0.1, "model.width": 256, "run.methods": "multilingual,mbr"})
    assert (config.methods, config.config.model) == (["multilingual", "mbr"], load_config().model)
    assert planned(2, **{"run.recipe": False}).config.model == load_config().model


def test_the_vocabulary_grows_with_the_pairs_and_counts_a_pair_once(corpus, tmp_path):
    def size(pairs, times):
        config = load_config(overrides={"data.paths": corpus, "data.pairs": pairs})
        corpora = read_corpora(config, tmp_path)
        Recipe(config, ()).size_vocabulary(dataclasses.replace(corpora, train=corpora.train * times))
        return config.data.vocab_size

    assert (
        size("en-qaa", 1)
        == 4000
        < size("en-qaa", 100)
        == size("en-qaa,qaa-en", 100)
        < size("en-qaa,en-qab", 100)
    )
