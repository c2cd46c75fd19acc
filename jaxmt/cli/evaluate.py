"""Score translations against references: BLEU, chrF, chrF++, TER, RIBES, METEOR and length."""

import argparse
import json

from jaxmt.cli import options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares the options."""
    for flag in "--ref", "--hyp":
        parser.add_argument(
            flag, required=True, action="append", metavar="FILE", help="text or a table; may be repeated"
        )
    parser.add_argument(
        "--baseline", metavar="FILE", help="test each --hyp against this, by paired bootstrap"
    )
    parser.add_argument(
        "--metrics", action="append", metavar="NAMES", help="such as BLEU,chrF (default: all)"
    )
    parser.add_argument(
        "--tokenize", help="for BLEU: 13a, intl, char, zh or none (default: by the script of the references)"
    )
    language = parser.add_mutually_exclusive_group()
    language.add_argument("--language", metavar="LANG", help="read this language's column of a table")
    language.add_argument("--pair", help="read the column of this direction's target language")
    options.add_columns(parser)
    parser.add_argument("--json", action="store_true", help="write JSON, with unrounded scores")
    options.add_encoding(parser)


def run(arguments: argparse.Namespace) -> None:
    """Runs the command."""
    from data_pipeline.corpus import Direction
    from jaxmt.evaluation import word_metrics
    from jaxmt.evaluation.evaluate import evaluate_sources

    results = evaluate_sources(
        [(path, path) for path in arguments.ref],
        [(path, path) for path in arguments.hyp],
        [(arguments.baseline, arguments.baseline)] if arguments.baseline else [],
        metrics=arguments.metrics,
        tokenize=arguments.tokenize,
        language=Direction.parse(arguments.pair).target if arguments.pair else arguments.language,
        columns=arguments.columns or "",
        encoding=arguments.encoding,
    )
    if arguments.json:
        print(json.dumps(results, indent=2))
        return
    for path, scores in results.items():
        print(f"{path}  (baseline)" if path == arguments.baseline else path)
        for name, score in scores.items():
            value = f"{score['score']:6.{3 if name in word_metrics.METRICS else 2}f}"
            tested = f"  p = {score['p_value']:.3f}" if "p_value" in score else ""
            print(f"  {name:<13}{value}{tested}  {score['signature']}")
