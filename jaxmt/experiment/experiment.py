"""The state of a run, and the stages that its methods are made of."""

import collections
import dataclasses
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from data_pipeline.corpus import Direction, ParallelText, parse_directions
from data_pipeline.lines import read_lines
from data_pipeline.outputs import write_lines
from jaxmt.bundle import Bundle
from jaxmt.config import for_model, load_config, scoped, search_settings, settings_under, vocabulary_size
from jaxmt.console import console, say
from jaxmt.evaluation.judge import Judge, Standing
from jaxmt.evaluation.metrics import p_values
from jaxmt.experiment.corpora import Corpora
from jaxmt.experiment.costs import Costs
from jaxmt.experiment.short_search import ShortJobTranslator
from jaxmt.experiment.stages import Stage, Stages
from jaxmt.experiment.systems import System, estimate_search_cost, rank_systems
from jaxmt.experiment.tasks import Assignment, architecture_for
from jaxmt.experiment.train import learn_vocabulary
from jaxmt.experiment.training_jobs import Allowance, TrainingJob
from jaxmt.experiment.workdir import binding_settings
from jaxmt.models.architecture import Architecture
from jaxmt.routes import Model
from jaxmt.training.compile_timer import CompileTimer
from jaxmt.training.timing import StepTiming, time_training
from jaxmt.translation import FlagReport
from jaxmt.translator import Translator

_SAMPLE_LINES = 50_000
_OUTPUT_FILE = "output.txt"
_GREEDY_SEARCH = {"beam_size": 1, "length_penalty": 1.0}
_DEFAULT_SEARCH = search_settings(load_config())["beam"]
_BUNDLE_OUTPUTS = ("model/manifest.json", "model/tokenizer.model")


class Experiment:
    """What methods work on.

    Attributes:
        config: The run's settings.
        methods: What it tries.
        corpora: Its text, in all directions that it may train.
        directions: Those that were asked for.
        systems: All that have been tried, for each direction.
        helpers: Language and length models, by name.
        models: A record of each training.
        back_translation: The filters' counts, for each direction.
        notes: What a reader of the results should know.
        allowance: The current method's remaining time for training, in a timed run.
        costs: Estimates from the step that `time_model` timed last, in a timed run.
    """

    costs: Costs

    def __init__(self, config: ConfigDict, methods: list[str], corpora: Corpora, stages: Stages) -> None:
        self.config, self.methods, self.corpora, self.stages = config, methods, corpora, stages
        self.directions = parse_directions(config.data.pairs)
        self.systems: dict[Direction, list[System]] = collections.defaultdict(list)
        self.helpers: dict[str, Model] = {}
        self.models: dict[str, dict[str, Any]] = {}
        self.back_translation: dict[str, dict[str, int]] = {}
        self.notes: list[str] = []
        self.allowance = Allowance()
        self._jobs: dict[str, tuple[TrainingJob, Stage]] = {}  # the latest training of each model, by name
        self._token_counts: dict[tuple[Direction, str], int] = {}
        self._search_timings: dict[Path, tuple[float, float]] = {}  # measured and estimated seconds, by stage
        self._base = self._vocabulary()

    def note(self, message: str) -> None:
        """Tells the user now, and in the report."""
        say(message)
        self.notes.append(message)

    def ranking(self, direction: Direction) -> list[System]:
        """Returns the direction's systems in the order of `rank_systems`."""
        return rank_systems(self.systems[direction])

    def rival(self, direction: Direction) -> Standing:
        """What output is overlong beside: the kept system of best BLEU, so that losses cannot add up."""
        kept = [s.valid for s in self.systems[direction] if s.valid and s.verdict == "kept"]
        return max(kept, key=lambda standing: standing.bleu)

    def best(self, direction: Direction) -> System:
        """The system that would be chosen now."""
        return self.ranking(direction)[0]

    def equipped(self, direction: Direction, system: System | None = None) -> Bundle:
        """A system's bundle, or the best one's, with the best model so far in each other role."""
        bundle = (system or self.best(direction)).bundle
        # A role goes to the last to join that can play it.
        for other in [*reversed(self.ranking(direction)), *reversed(self.ranking(direction.reversed))]:
            (name,) = (route.roles["direct"] for route in other.bundle.routes.values())
            bundle = bundle.joined({name: other.bundle.models[name]})
        bundle = bundle.joined(self.helpers)
        return bundle.with_routes(bundle.routes)

    def translator(self, bundle: Bundle) -> Translator:
        """Loads a bundle as the config asks."""
        translator_class = ShortJobTranslator if self._limits_compilation else Translator
        return translator_class(bundle, self.config.precision, self.config.device)

    @property
    def _limits_compilation(self) -> bool:
        return hasattr(self, "costs") and self.costs.limits_compilation

    def valid(self, direction: Direction) -> ParallelText:
        """The lines that choices are made on."""
        return self.corpora.valid[direction].spread(self.config.tuning.lines)

    def reported(self, direction: Direction) -> ParallelText:
        """The lines that results are given on."""
        return self.corpora.test.get(direction) or self.corpora.valid[direction]

    def time_model(self) -> Stage:
        """Sets `costs` from real steps of the model that the config now describes.

        The timing is stored for each budget, so that a resumed run has the same plan.
        """
        config = self.model_config("", list(self.corpora.valid), "translation", False)

        def work(_directory: Path) -> dict[str, Any]:
            train = [text.spread(_SAMPLE_LINES) for text in self.corpora.train]
            sample = dataclasses.replace(self.corpora, train=train, omissions=[]).for_model(config)
            with console.capture():  # training reports the pairs that it leaves out
                task = Assignment(sample, self._base.vocabulary, config, None).task()
            return time_training(task, config)._asdict()

        architecture = self.architecture
        inputs = [
            dataclasses.asdict(architecture.without_dropout()),
            list(architecture.dropout_rates),
            config.training.batch_tokens,
            config.budget.minutes,
            config.device,
        ]
        stage = self.stages.run("speed", inputs, work)
        self.costs = Costs(architecture, config.training.batch_tokens, StepTiming(**stage.result))
        return stage

    @property
    def architecture(self) -> Architecture:
        """That of a model for all directions, which estimates are made for."""
        config = self.model_config("", list(self.corpora.valid), "translation", False)
        return architecture_for(config, config.data.vocab_size)

    def target_tokens(self, texts: Iterable[ParallelText]) -> int:
        """With end-of-sentence."""
        return sum(map(self._count_tokens, texts))

    def _count_tokens(self, text: ParallelText) -> int:
        cache_key = text.direction, text.fingerprint()
        if cache_key not in self._token_counts:
            ids = self._base.vocabulary.encode_targets(
                text.spread(_SAMPLE_LINES).targets, text.direction.target
            )
            self._token_counts[cache_key] = round(len(text) * (ids.lengths.mean() + 1))
        return self._token_counts[cache_key]

    def search_seconds(self, texts: Iterable[ParallelText]) -> float:
        """Returns an estimate of beam search's time on `texts`, corrected by the run's searches so far."""
        seconds = self.costs.search(self.architecture, self.target_tokens(texts))
        if not self._search_timings:
            return seconds
        measured, estimated = map(sum, zip(*self._search_timings.values(), strict=True))
        return seconds * measured / estimated

    def reduce_allowance(self, seconds: float, step_seconds: float = 0) -> None:
        """Subtracts time that the current method has spent from `allowance`."""
        allowance = self.allowance
        self.allowance = Allowance(
            allowance.seconds - seconds, max(0, allowance.min_step_seconds - step_seconds)
        )

    def model_config(
        self, method: str, directions: Sequence[Direction], role: str, continues: bool
    ) -> ConfigDict:
        """Returns the settings of one model. It validates by a fixed search, which no setting can change.

        That search is greedy, unless the run limits compilation and so reuses the default beam's programs.
        """
        config = load_config(self.config)
        config.role, config.data.pairs = role, ",".join(map(str, directions))
        config = for_model(config, continues, method)
        config.decoding.update(_DEFAULT_SEARCH if self._limits_compilation else _GREEDY_SEARCH)
        config.data.vocab_size = len(self._base.vocabulary.tokenizer)
        return config

    def train(
        self,
        method: str,
        directions: Sequence[Direction],
        *,
        role: str = "translation",
        origin: Model | None = None,
        synthetic: Sequence[ParallelText] = (),
        member: int = 0,
        models_left: int = 1,
    ) -> Bundle:
        """Trains one of the `models_left` that the current method has time for.

        Each further `member` of an ensemble has another seed.
        """
        config = self.model_config(method, directions, role, origin is not None)
        config.seed = (config.seed + member) % 2**31
        corpora = self.corpora.with_synthetic(synthetic, config.data) if synthetic else self.corpora
        corpora = corpora.for_model(config)
        subject = {"lm": f" {directions[0].target}"}.get(role, f" {directions[0]}" * (len(directions) == 1))
        name = (
            ("length model" if role == "length" else method.replace("_", " "))
            + subject
            + f" {member + 1}" * bool(member)
        )
        settings = binding_settings(config) | settings_under(config, "budget.")
        if role != "translation":
            settings = {
                n: v
                for n, v in settings.items()
                if n == "mixing.temperature" or not n.startswith(("mixing.", "training.length_token"))
            }
        elif not corpora.synthetic:
            settings = {
                n: v for n, v in settings.items() if n not in ("mixing.real_share", "mixing.tag_synthetic")
            }
        inputs = [
            settings,
            corpora.fingerprints(),
            self._base.vocabulary.fingerprint,
            origin and origin.unique_name(),
        ]

        job = TrainingJob(name, method, list(directions), config, corpora, origin)
        bundle = self._run_job(job, name, inputs, models_left)
        routes = {
            direction: dataclasses.replace(
                route, decoding=search_settings(scoped(self.config, str(direction), method))
            )
            for direction, route in bundle.routes.items()
        }
        return dataclasses.replace(bundle, routes=routes)

    def continue_model(self, model_name: str, suffix: str, models_left: int) -> Bundle:
        """Resumes a model's latest training, up to the present `config.budget`, in a stage of its own.

        Args:
            model_name: Its name in a bundle.
            suffix: What the record's name in `models` ends with.
            models_left: How many models, with this one, divide `allowance`.
        """
        job, stage = self._jobs[model_name]
        config = load_config(job.config)
        config.budget = self.model_config(job.method, job.directions, "translation", bool(job.origin)).budget
        successor = dataclasses.replace(job, config=config, previous=stage)
        inputs = [stage.folder.name, model_name, config.budget.to_dict()]
        bundle = self._run_job(successor, f"{job.name} {suffix}", inputs, models_left)
        self._jobs[model_name] = self._jobs[next(iter(bundle.models))]
        return bundle

    def _run_job(self, job: TrainingJob, name: str, inputs: Any, models_left: int) -> Bundle:
        def work(directory: Path) -> dict[str, Any]:
            say(f"Training: {name}", style="bold")
            return job.run(directory, self._base, Allowance(*(part / models_left for part in self.allowance)))

        stage = self.stages.run(name, inputs, work, [*_BUNDLE_OUTPUTS, "model/models"])
        self.reduce_allowance(stage.seconds, stage.result.get("step_seconds", 0))
        bundle = Bundle.load(stage.folder / "model")
        ((model_name, model),) = bundle.models.items()
        record = {field: value for field, value in stage.result.items() if field != "totals"}
        if record.pop("is_restarted", False):  # its checkpoints belong to a run from that origin
            job = dataclasses.replace(job, origin=job.load_previous_model())
        self._jobs[model_name] = job, stage
        parameter_count = sum(math.prod(array.shape) for array in model.weights.values())
        self.models[name] = record | {
            "role": job.config.role,
            "parameters": parameter_count,
            "seconds": stage.seconds,
        }
        if record.get("stopped_early"):
            self.notes.append(
                f"The model {name} stopped early, at step {record['steps']:,}: "
                f"{job.config.training.patience} validations in a row had no new best."
            )
        return bundle

    def try_out(self, name: str, bundle: Bundle, direction: Direction, oracle: bool = False) -> None:
        """Scores a bundle's default way to translate a direction, or else its way with actual lengths."""
        system = System(name, bundle.with_route(direction), None, None, False, None)
        if not oracle:
            system = self._validate_system(system, direction)
        if direction in self.directions:
            output = self._translate(system.bundle, self.reported(direction), oracle)
            system = dataclasses.replace(system, output=output)
        self.systems[direction].append(system)

    def _validate_system(self, system: System, direction: Direction) -> System:
        """Returns `system` with its results on valid, in comparison with the best system so far."""
        valid = self.valid(direction)
        metric = self.config.tuning.metric
        stage = self._translate(system.bundle, valid)
        standing = Judge(metric, valid.targets)(read_output(stage))
        system = dataclasses.replace(system, valid=standing, valid_output=stage)
        if self.systems[direction] and (best := self.best(direction)).valid and best.valid_output:
            gain = standing.score - best.valid.score
            p_value = None
            if gain > 0 and estimate_search_cost(system.bundle) > estimate_search_cost(best.bundle):
                outputs = read_output(best.valid_output), [read_output(stage)]
                p_value = p_values(*outputs, valid.targets, metrics=[metric])[0][metric]
            overlong = standing.overlong_beside(self.rival(direction))
            system = dataclasses.replace(system, gain=gain, overlong=overlong, gain_p_value=p_value)
        caveat = f", but {system.verdict}" if system.verdict in ("overlong", "within noise") else ""
        say(
            f"{direction} {system.name}: {metric} {standing.score:.2f} on {len(valid):,} valid lines{caveat}",
            style="bold",
        )
        return system

    def identity(self, bundle: Bundle, direction: Direction, **chosen: Any) -> list[Any]:
        """All that a bundle's translations with some settings depend on."""
        route, settings = bundle.routes[direction], bundle.settings(direction, **chosen)
        models = [route.cast(role) for role in settings.roles]
        return [
            bundle.vocabulary.fingerprint,
            models,
            dataclasses.asdict(route.lengths),
            dataclasses.asdict(settings),
            self.config.precision,
        ]

    def _translate(self, bundle: Bundle, text: ParallelText, oracle: bool = False) -> Stage:
        direction, chosen = text.direction, {"length_control": "actual"} if oracle else {}

        def work(folder: Path) -> dict[str, Any]:
            references = text.targets if oracle else None
            with CompileTimer() as compile_timer:
                translator = self.translator(bundle)
                found = translator.translate_detailed(text.sources, references=references, **chosen)
            write_lines(folder / _OUTPUT_FILE, (translation.text for translation in found))
            flags = FlagReport()
            flags.add(found)
            misses = [abs(t.candidates[0].length - 1 - t.control) for t in found if t.control is not None]
            return {
                "settings": dataclasses.asdict(bundle.settings(direction, **chosen)),
                "within_two": sum(miss <= 2 for miss in misses) / len(misses) if misses else None,
                "flags": flags.messages(),
                "compile_seconds": compile_timer.seconds,
            }

        inputs = [self.identity(bundle, direction, **chosen), text.fingerprint()]
        stage = self.stages.run(f"translate {direction}", inputs, work, [_OUTPUT_FILE])
        if hasattr(self, "costs") and "compile_seconds" in stage.result and estimate_search_cost(bundle) == 1:
            measured = stage.seconds - stage.result["compile_seconds"]
            estimated = self.costs.search(self.architecture, self.target_tokens([text]))
            self._search_timings[stage.folder] = measured, estimated
        return stage

    def _vocabulary(self) -> Bundle:
        """A bundle with no models yet, so that all of the run's models share one vocabulary."""
        config, pairs = load_config(self.config), dataclasses.replace(self.corpora, mono=[])
        config.data.vocab_size = vocabulary_size(config, list(pairs.valid))

        def work(folder: Path) -> dict[str, Any]:
            Bundle(learn_vocabulary(pairs, config)).save(folder / "model")
            return {}

        inputs = [config.data.vocab_size, config.data.detokenize, pairs.fingerprints()]
        return Bundle.load(self.stages.run("vocabulary", inputs, work, _BUNDLE_OUTPUTS).folder / "model")


def read_output(stage: Stage) -> Sequence[str]:
    """Returns the lines of a stage that translated."""
    return read_lines(stage.folder / _OUTPUT_FILE)
