"""The one way to write: atomically, never over an input, under a lock, and with no debris after a failure."""

from data_pipeline.outputs.checks import check_output, check_overlap, contains_path
from data_pipeline.outputs.directories import (
    copy_path,
    create_directory,
    delete_path,
    find_current_directory,
    move_path,
    recover_directory,
    replace_directory,
)
from data_pipeline.outputs.failures import (
    DISK_FULL_ERRNOS,
    WriteError,
    check_free_space,
    convert_write_errors,
)
from data_pipeline.outputs.files import append_bytes, replacing, write_bytes, write_lines
from data_pipeline.outputs.locks import LOCK_SUFFIX, lock_directory, lock_replaceable_directory

__all__ = [
    "DISK_FULL_ERRNOS",
    "LOCK_SUFFIX",
    "WriteError",
    "append_bytes",
    "check_free_space",
    "check_output",
    "check_overlap",
    "contains_path",
    "convert_write_errors",
    "copy_path",
    "create_directory",
    "delete_path",
    "find_current_directory",
    "lock_directory",
    "lock_replaceable_directory",
    "move_path",
    "recover_directory",
    "replace_directory",
    "replacing",
    "write_bytes",
    "write_lines",
]
