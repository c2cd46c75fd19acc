"""What repairs, and input written as ordinary prose, do to a bundle's chrF on valid.

python -m benchmarks.robustness MODEL FOLDER en-mni [--search beam]
"""

import argparse
import collections
from pathlib import Path

import regex

import jaxmt
from benchmarks.bench import Corpus
from benchmarks.race import header, row
from data_pipeline.corpus import Direction
from data_pipeline.normalize import normalize
from data_pipeline.style import OutputStyle
from jaxmt.evaluation.judge import Judge


def as_prose(line: str) -> str:
    """With attached punctuation, a curly apostrophe, and capitals on sentences and on long words."""
    text = OutputStyle(case="sentence", other_gaps="").apply(normalize(line)).replace("'", "’")
    return regex.sub(r"(?<=[.!?] )\p{Ll}|\b\p{Ll}(?=\p{L}{8})", lambda match: match[0].upper(), text)


def main() -> None:
    """Prints a row for each way of translating."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pair", type=Direction.parse)
    parser.add_argument("--search")
    arguments = parser.parse_args()
    translator, valid = (
        jaxmt.Translator.load(arguments.model),
        Corpus(arguments.folder, arguments.pair).split("valid"),
    )
    ways = {
        "No repairs": (valid.sources, False),
        "The default": (valid.sources, True),
        "The default, on ordinary prose": (list(map(as_prose, valid.sources)), True),
    }
    print(*header(str(arguments.pair), "chrF", "BLEU", "Flags"), sep="\n")
    for name, (lines, repair) in ways.items():
        found = translator.translate_detailed(
            lines, str(arguments.pair), search=arguments.search, repair=None if repair else False
        )
        score, bleu, _ = Judge("chrF", valid.targets)([translation.text for translation in found])
        flags = collections.Counter(flag for translation in found for flag in translation.flags).most_common()
        print(
            row(name, f"{score:.2f}", f"{bleu:.2f}", ", ".join(f"{n} {flag}" for flag, n in flags)),
            flush=True,
        )


if __name__ == "__main__":
    main()
