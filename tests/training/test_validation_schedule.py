import pytest

from data_pipeline.lines import read_lines
from jaxmt.config import command_overrides, load_config
from jaxmt.evaluation.metrics import chrf
from jaxmt.experiment import validation
from jaxmt.experiment.corpora import read_corpora
from jaxmt.experiment.short_search import ShortJobTranslator
from jaxmt.training.compile_timer import measure_union
from jaxmt.training.progress import Progress, share_spent
from jaxmt.training.reporting import Validation
from jaxmt.training.validation_schedule import plan_validation, should_validate
from tests import toys

STEPS = load_config(overrides=command_overrides(steps=60))
TEN_MINUTES = load_config(overrides=command_overrides(minutes=10))


def list_validations(schedule):
    states = (Progress(validations=number, validation_stride=schedule.stride) for number in range(1, 6))
    return [progress.validations for progress in states if should_validate(STEPS, progress)]


@pytest.mark.parametrize("pair_count", [3000, 10_000, 40_000, 400_000])
def test_validation_is_under_a_fifth_of_the_work(pair_count):
    schedule = plan_validation(STEPS, pair_count / 5, 1000)
    validation_work = 8 * schedule.line_count * len(list_validations(schedule))  # 8 pairs for a weak model
    assert validation_work <= 0.15 * (pair_count + validation_work)


def test_a_long_run_validates_every_time_on_all_lines():
    schedule = plan_validation(STEPS, 20 * 21_000 / 5, 1000)
    assert (schedule.line_count, list_validations(schedule)) == (1000, [1, 2, 3, 4, 5])


def test_a_short_run_validates_only_at_its_end_instead_of_on_a_few_lines():
    schedule = plan_validation(STEPS, 60 * 60 / 5, 1000)
    assert (schedule.line_count, list_validations(schedule)) == (32, [5])


@pytest.mark.parametrize(("interval_pairs", "expected"), [(8000, 100), (40_000, 600)])
def test_a_new_budget_keeps_the_lines_unless_it_is_very_different(interval_pairs, expected):
    assert plan_validation(STEPS, interval_pairs, 1000, previous_lines=100).line_count == expected


@pytest.mark.parametrize(
    ("number", "spent_seconds", "expected"), [(2, 60, True), (2, 100, False), (5, 500, True)]
)
def test_a_timed_run_skips_a_validation_that_would_exceed_a_fifth(number, spent_seconds, expected):
    progress = Progress(validations=number, validation_seconds=spent_seconds, closing_seconds=20)
    assert should_validate(TEN_MINUTES, progress) == expected


def test_a_slow_validation_reserves_at_most_a_fifth_of_the_budget():
    assert share_spent(TEN_MINUTES, Progress(seconds=240, closing_seconds=400), 1) == 0.5


def test_a_timed_run_does_not_end_before_its_steps_have_their_minimum():
    progress = Progress(seconds=700, step_seconds=180, closing_seconds=1)
    assert share_spent(TEN_MINUTES, progress, 1, min_step_seconds=360) == 0.5


def test_parallel_compilations_count_once():
    assert measure_union([(5, 6), (0, 3), (1, 2), (2, 4)]) == 5


def test_the_best_weights_are_scored_again_when_a_larger_budget_adds_lines(demo, tmp_path, monkeypatch):
    line_counts = []

    def record_line_count(_translator, _valid, max_lines):
        line_counts.append(max_lines)
        return Validation(len(line_counts), {}, [])

    monkeypatch.setattr(validation, "translation_quality", record_line_count)
    for steps in 2, 60:
        toys.train(demo / "synthetic-data", tmp_path, steps=steps, overrides={"training.validations": 1})
    first, rescored, last = line_counts
    assert first < rescored == last


def test_the_short_job_translator_gives_the_same_translations(demo, translator):
    lines = read_lines(demo / "synthetic-data/valid.en")[:12]
    short_job = ShortJobTranslator(translator.bundle, "float32")
    assert short_job.translate(lines, "en-qaa") == translator.translate(lines, "en-qaa")


@pytest.mark.parametrize("margin", [0, 0.1])
def test_training_warns_unless_it_beats_copying_on_the_same_lines(corpus, tmp_path, capsys, margin):
    valid = read_corpora(
        load_config(overrides={"data.paths": corpus, "data.pairs": "en-qaa"}), tmp_path
    ).valid
    (sample,) = validation.sample_lines(valid, 4).values()
    metrics = {"en-qaa chrF": chrf(sample.sources, sample.targets) + margin}
    validation.warn_if_no_better_than_copying(valid, Progress(valid_lines=4, best_metrics=metrics))
    assert ("no better than copying the source" in capsys.readouterr().err) == (margin == 0)
