"""Formats that tag each text with its language: TMX, XLIFF 1 and 2, WMT's XML, and gettext's PO."""

import gzip
import io
import itertools
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from data_pipeline.errors import UserError
from data_pipeline.lines import Encodings, open_bytes, read_lines
from data_pipeline.readers.sheet import (
    NotACorpusError,
    Record,
    Sheet,
    UnusableCells,
    format_cell,
    tabulate_records,
)

type _Events = Iterator[tuple[str, Element]]
type _Units = Iterator[dict[str, str]]  # each has its texts by language tag

_XML_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_PAIRED_CODES = {"bpt", "ept", "it", "ut"}  # they hold the original document's markup, and not text
_PLACEHOLDERS = {"ph", "x"}
_UNTRANSLATED_STATES = {"new", "needs-translation"}


def read_xml(path: Path) -> Sheet:
    """Reads the format that the root element shows. A row's number is that of its unit, from 1."""
    parsers: dict[str, Callable[[Element, _Events], _Units]] = {
        "tmx": _parse_tmx,
        "xliff": _parse_xliff,
        "dataset": _parse_wmt,
    }
    try:
        with open_bytes(path) as stream:
            events = ElementTree.iterparse(stream, ("start", "end"))
            _, root = next(events)
            if _get_name(root) not in parsers:
                raise NotACorpusError(
                    f"{path} is XML with the root <{_get_name(root)}>, and not TMX, XLIFF or WMT's format."
                )
            units = parsers[_get_name(root)](root, events)
            return tabulate_records(enumerate(units, 1), is_sparse=True)
    except (ElementTree.ParseError, gzip.BadGzipFile, EOFError, zlib.error, LookupError) as error:
        raise UserError(f"{path} cannot be read as XML: {error}.") from None


def _get_name(element: Element) -> str:
    return element.tag.rpartition("}")[2]


def _get_text(element: Element | None) -> str:
    def iterate_text(parent: Element) -> Iterator[str]:
        yield parent.text or ""
        for child in parent:
            if _get_name(child) in _PLACEHOLDERS:
                yield " "
            elif _get_name(child) not in _PAIRED_CODES:
                yield from iterate_text(child)
            yield child.tail or ""

    return "" if element is None else " ".join("".join(iterate_text(element)).split())


def _normalize_tag(tag: str) -> str:
    """Returns one spelling for a language tag, in which case is not significant."""
    return tag.strip().lower().replace("_", "-")


def _parse_tmx(_root: Element, events: _Events) -> _Units:
    for event, element in events:
        if event == "end" and _get_name(element) == "tu":
            unit: dict[str, str] = {}
            for variant in element.iterfind("{*}tuv"):
                tag = _normalize_tag(variant.get(_XML_LANGUAGE) or variant.get("lang", ""))
                unit.setdefault(tag, _get_text(variant.find("{*}seg")))
            yield unit
            element.clear()


def _parse_xliff(root: Element, events: _Events) -> _Units:
    source_tag = root.get("srcLang", "source")  # XLIFF 2 has the languages here, and XLIFF 1 on each file
    target_tag = root.get("trgLang", "target")
    for event, element in events:
        if event == "start" and _get_name(element) == "file":
            source_tag = element.get("source-language", source_tag)
            target_tag = element.get("target-language", root.get("trgLang", "target"))
        elif event == "end" and _get_name(element) in ("trans-unit", "segment"):
            unit = {_normalize_tag(source_tag): _get_text(element.find("{*}source"))}
            target = element.find("{*}target")
            is_translatable = element.get("translate") != "no"
            if target is not None and is_translatable and target.get("state") not in _UNTRANSLATED_STATES:
                unit[_normalize_tag(target.get(_XML_LANGUAGE, target_tag))] = _get_text(target)
            yield unit
            element.clear()


def _parse_wmt(_root: Element, events: _Events) -> _Units:
    """A language's first reference takes its column. Further ones are `ref2 LANG` and so on."""
    for event, element in events:
        if event == "end" and element.tag == "doc":
            units: dict[str, dict[str, str]] = {}
            tags: list[str] = []
            for side in [*element.iterfind("src"), *element.iterfind("ref")]:
                tag = _normalize_tag(side.get("lang", ""))
                tags.append(tag)
                column = tag if tags.count(tag) == 1 else f"ref{tags.count(tag)} {tag}"
                for index, segment in enumerate(side.iter("seg"), 1):
                    units.setdefault(segment.get("id", str(index)), {})[column] = _get_text(segment)
            yield from units.values()
            element.clear()


def read_po(path: Path, encoding: Encodings) -> Sheet:
    """Reads a catalogue. The source language is English, unless `X-Source-Language` names another."""
    from babel.messages import pofile  # which is slow to import

    lines = read_lines(path, encoding)
    try:
        catalog = pofile.read_po(io.StringIO("\n".join(lines)), ignore_obsolete=True, abort_invalid=True)
    except (pofile.PoFileError, ValueError) as error:
        raise UserError(f"{path} cannot be read as a PO file: {error!s:.200}") from None
    declarations = (line.partition("X-Source-Language:")[2] for line in itertools.islice(lines, 100))
    source_tag = next(filter(None, declarations), "").strip().removesuffix('\\n"') or "en"
    target_tag = catalog.locale_identifier or "msgstr"
    records: list[Record] = []
    fuzzy_cells = []
    for message in filter(lambda message: message.id, catalog):
        number = message.lineno or 0
        sources = [message.id] if isinstance(message.id, str) else message.id
        targets = [message.string] if isinstance(message.string, str) else message.string or [""]
        for source, target in zip(sources, targets, strict=False):  # the singular and the first plural
            records.append((number, {source_tag: format_cell(source), target_tag: format_cell(target)}))
        if message.fuzzy:
            fuzzy_cells.append(UnusableCells("marked as fuzzy", range(number, number + 1), range(1, 2)))
    return tabulate_records(records, is_sparse=True, unusable_cells=fuzzy_cells)
