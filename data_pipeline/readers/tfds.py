"""Translation sets that tensorflow-datasets has built on this machine. Nothing is downloaded."""

import os
from collections.abc import Iterator
from typing import Any

from data_pipeline.errors import UserError
from data_pipeline.readers.sheet import Sheet, flatten_record, tabulate_records

PREFIX = "tfds:"


def read_dataset(location: str) -> Iterator[Sheet]:
    """Yields a sheet for each of the dataset's splits."""
    builder = _open_builder(location.removeprefix(PREFIX))
    for name in builder.info.splits:
        examples = builder.as_data_source(split=name)
        yield tabulate_records(enumerate(map(flatten_record, examples), 1), name=str(name))


def _open_builder(name: str) -> Any:
    try:
        from tensorflow_datasets.core import read_only_builder
    except ModuleNotFoundError as error:
        raise UserError(f"--data tfds: needs {error.name}, which jaxmt's extra `tfds` installs.") from None
    advice = (
        'TFDS_DATA_DIR says where datasets are kept. Build it with: python -c "import tensorflow_datasets as '
        f"tfds; tfds.builder('{name}', file_format='array_record').download_and_prepare()\""
    )
    try:
        builder = read_only_builder.builder_from_files(name, data_dir=os.environ.get("TFDS_DATA_DIR"))
    except ValueError:
        raise UserError(f"tensorflow-datasets has not built {name} here. {advice}") from None
    if getattr(builder.info.file_format, "value", None) not in ("array_record", "parquet"):
        raise UserError(f"{name} is stored in a format that takes TensorFlow to read. {advice}")
    return builder
