# Written by `cargo xtask docs` from _asyncio/files.py.
"""A sandbox's files."""

import builtins
import json
from collections.abc import Iterable, Iterator

from .. import _arguments, _native
from .._arguments import Data, Path
from .._errors import InvalidInputError
from .._handle import Handle
from .._results import FileInfo, build
from .._waiting import wait_in_thread
from .calls import chunks_of, result_of


class Files:
    """A sandbox's files. A relative path starts at the `cwd` setting, not at a shell's directory.

    Each method acts with the rights of `user`, or of the sandbox's own user.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._handle.native.id()}>"

    def _as(self, user: object) -> _native.Files:
        return self._handle.native.files(_arguments.user(user))

    def read(
        self,
        path: Path,
        *,
        offset: int = 0,
        length: int | None = None,
        user: str | int | None = None,
    ) -> bytes:
        """Reads a file of up to 256 MiB, or a part of any file."""
        offset = _arguments.count("offset", offset)
        part: tuple[int, int] | None
        if length is not None:
            part = (offset, _arguments.count("length", length))
        else:
            part = (offset, 2**63) if offset else None
        call = self._as(user).read(_arguments.path("path", path), part)
        return result_of(self._handle, call)

    def read_text(
        self,
        path: Path,
        encoding: str = "utf-8",
        errors: str = "strict",
        *,
        user: str | int | None = None,
    ) -> str:
        """Reads a file, and decodes it as `bytes.decode` does. Line ends stay as they are."""
        encoding, errors = _arguments.text("encoding", encoding), _arguments.text("errors", errors)
        content = self.read(path, user=user)
        try:
            return content.decode(encoding, errors)
        except LookupError as error:
            raise InvalidInputError(f"encoding or errors: {error}") from None

    def read_chunks(
        self, path: Path, *, user: str | int | None = None
    ) -> Iterator[bytes]:
        """Reads a file of any size, a piece at a time."""
        pipe = _native.Pipe()
        call = self._as(user).read_to(_arguments.path("path", path), pipe)
        try:
            for chunk in chunks_of(pipe):
                yield chunk
            result_of(self._handle, call)
        finally:
            call.cancel()

    def write(self, path: Path, content: Data, *, user: str | int | None = None) -> None:
        """Replaces a file in one step, and makes its directories. Text is written as UTF-8."""
        path, content = _arguments.path("path", path), _arguments.data("content", content)
        result_of(self._handle, self._as(user).write(path, content))

    def write_chunks(
        self, path: Path, chunks: Iterable[Data], *, user: str | int | None = None
    ) -> None:
        """As `write`, a piece at a time. If `chunks` fails, the old file stays."""
        if not isinstance(chunks, Iterable):
            raise _arguments.wrong_type("chunks", "an Iterable", chunks)
        pipe = _native.Pipe()
        call = self._as(user).write_from(_arguments.path("path", path), pipe)
        try:
            for chunk in chunks:
                if not wait_in_thread(pipe.write(_arguments.data("chunks", chunk))):
                    break
            wait_in_thread(pipe.finish())
            result_of(self._handle, call)
        finally:
            call.cancel()

    def stat(self, path: Path, *, user: str | int | None = None) -> FileInfo:
        """Describes a path. A link is not followed."""
        call = self._as(user).stat(_arguments.path("path", path))
        return build(FileInfo, json.loads(result_of(self._handle, call)))

    def list(
        self, path: Path = ".", *, user: str | int | None = None
    ) -> builtins.list[FileInfo]:
        """Describes what a directory holds, in order of name."""
        call = self._as(user).list(_arguments.path("path", path))
        return [build(FileInfo, file) for file in json.loads(result_of(self._handle, call))]

    def exists(self, path: Path, *, user: str | int | None = None) -> bool:
        """Whether anything is there, even a link that leads nowhere."""
        return result_of(self._handle, self._as(user).exists(_arguments.path("path", path)))

    def mkdir(self, path: Path, *, user: str | int | None = None) -> None:
        """Makes a directory, and those above it, unless it is there."""
        result_of(self._handle, self._as(user).mkdir(_arguments.path("path", path)))

    def rename(self, source: Path, target: Path, *, user: str | int | None = None) -> None:
        """Renames a file or a directory in one step. A file that has the new name is replaced."""
        source, target = _arguments.path("source", source), _arguments.path("target", target)
        result_of(self._handle, self._as(user).rename(source, target))

    def remove(
        self, path: Path, *, recursive: bool = False, user: str | int | None = None
    ) -> None:
        """Removes a file, a link or an empty directory; with `recursive`, any directory."""
        path, recursive = _arguments.path("path", path), _arguments.switch("recursive", recursive)
        result_of(self._handle, self._as(user).remove(path, recursive))

    def put(self, local: Path, remote: Path, *, user: str | int | None = None) -> int:
        """Copies a file or a directory in, as `cp -r` does, and returns the bytes copied."""
        local, remote = _arguments.host_path("local", local), _arguments.path("remote", remote)
        return result_of(self._handle, self._as(user).put(local, remote))

    def get(
        self, remote: Path, local: Path, *, safe_links: bool = False, user: str | int | None = None
    ) -> int:
        """Copies a file or a directory out, as `cp -r` does, and returns the bytes copied.

        A link that leads out of the copy gets a notice, and `safe_links` leaves it out.
        """
        remote, local = _arguments.path("remote", remote), _arguments.host_path("local", local)
        call = self._as(user).get(remote, local, _arguments.switch("safe_links", safe_links))
        return result_of(self._handle, call)
