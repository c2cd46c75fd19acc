"""TensorBoard event files.

tensorboardX's own writer has a thread, which prints a traceback on a full disk and then blocks the caller. So
only its encoders are used, and events are appended in the calling thread.
"""

import socket
import struct
import time
from collections.abc import Mapping
from pathlib import Path

from tensorboardX import summary
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.record_writer import masked_crc32c

from data_pipeline import outputs


class EventFile:
    """A new event file in `directory`, which supersedes earlier files' events from `first_step` on."""

    def __init__(self, directory: Path, first_step: int) -> None:
        outputs.create_directory(directory)
        self._path = directory / f"events.out.tfevents.{int(time.time())}.{socket.gethostname()}"
        self._append(
            Event(step=first_step, file_version="brain.Event:2"),
            Event(step=first_step, session_log=SessionLog(status=SessionLog.START)),
        )

    def add_scalars(self, values: Mapping[str, float], step: int) -> None:
        """Logs `values` by their tags."""
        self._append(*(Event(step=step, summary=summary.scalar(tag, value)) for tag, value in values.items()))

    def add_text(self, tag: str, text: str, step: int) -> None:
        """Logs Markdown text."""
        self._append(Event(step=step, summary=summary.text(tag, text)))

    def _append(self, *events: Event) -> None:
        data = b""
        for event in events:
            event.wall_time = time.time()
            payload = event.SerializeToString()
            for field in struct.pack("<Q", len(payload)), payload:  # TFRecord: each has its own CRC
                data += field + struct.pack("<I", masked_crc32c(field))
        outputs.append_bytes(self._path, data)
