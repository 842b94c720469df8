"""A part of a ROS 2 bag that is an SQLite database."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from shutil import copyfile

from robo_assets.episodes.sources.ros.container import Bytes, Channel, Container, Message


class Db3File(Container):
    def is_finished(self) -> bool:
        return not side_files(self.path)

    def topics(self) -> set[str]:
        """Empty ones too, since only reading all the messages would tell."""
        return {name for (name,) in self._database.execute("SELECT name FROM topics")}

    def messages(self) -> Iterator[Message]:
        database, definitions = self._database, {}
        if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'").fetchone():
            rows = database.execute("SELECT topic_type, encoded_message_definition, encoding FROM message_definitions")
            definitions = {name: (text.encode(), encoding.endswith("idl")) for name, text, encoding in rows}
        topics = database.execute("SELECT id, name, type, serialization_format FROM topics")
        channels = {
            number: Channel(name, kind, encoding, *definitions.get(kind, ())) for number, name, kind, encoding in topics
        }
        for row, number, log_time, data in database.execute("SELECT id, topic_id, timestamp, data FROM messages"):
            yield Message(channels[number], log_time, data, row, 0)

    def block(self, place: int) -> Bytes:
        return bytes(self._database.execute("SELECT data FROM messages WHERE id = ?", [place]).fetchone()[0])

    @cached_property
    def _database(self) -> sqlite3.Connection:
        """Even a read-only connection makes side files, unless it is `immutable`. That ignores those that are there."""
        uri = f"{self._unpacked.absolute().as_uri()}?immutable=1"
        if not self.is_finished():
            for file in (self.path, *side_files(self.path)):
                copyfile(file, self._scratch / file.name)
            uri = (self._scratch / self.path.name).as_uri()
        return self._stack.enter_context(closing(sqlite3.connect(uri, uri=True, check_same_thread=False)))


def side_files(path: Path) -> list[Path]:
    """Those that hold rows, or changes to undo."""
    beside = (path.with_name(f"{path.name}-{ending}") for ending in ("wal", "journal"))
    return [file for file in beside if file.is_file() and file.stat().st_size]
