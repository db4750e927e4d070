"""A folder of certificates, in which no run loses a proof or makes one worse.

A file's name only says where to look. What it is about is for the checker to say, and a file is
replaced only by a proof that covers it. Any other is set aside, under the same name with a number.
"""

import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from urllib.parse import quote

from cmarl_opt._base.errors import InputError, located
from cmarl_opt._base.notation import read_json
from cmarl_opt._base.options import path_option
from cmarl_opt._formats.files import PathLike, check_writable, write_json
from cmarl_opt._model.policy_class import PolicySpace

from .proofs import Certified

_LOCK_SECONDS = 10
"""A lock is held only for renaming, so one that lasts this long was left by a killed process."""


def writable_folder(name: PathLike) -> Path:
    folder = path_option("folder", name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{name}: cannot be made a folder: {error.strerror}") from None
    check_writable(folder / "certificate.json.gz")
    return folder


class Slot:
    """The files of one name and class. The first is for the proof that was kept last."""

    def __init__(self, folder: PathLike, name: str, space: PolicySpace) -> None:
        self.folder, self.space = Path(folder), space
        self._stem = "+".join([quote(name, safe=""), *space.words])
        self._seen: list[object] = []

    def read(self) -> list[object]:
        """What each file holds, unchecked; None if it cannot be read."""
        self._seen = list(self._stamps())
        return [_document(self._path(position)) for position in range(len(self._seen))]

    def keep(self, proof: Certified) -> Certified:
        """Store a proof, joined with any that another process has stored since `read`."""
        with located(self._path(0)):
            while not self._stored(proof):
                proof = proof.joined(Certified.among(self.read(), self.space), self.space.game)
        return replace(proof, replaces=0)

    def _stored(self, proof: Certified) -> bool:
        """Put a proof first, unless the files have changed."""
        write_json(draft := self.folder / f".{uuid.uuid4().hex}.json.gz", proof.certificate)
        try:
            with _locked(self.folder):
                if list(self._stamps()) != self._seen:
                    draft.unlink()
                    return False
                aside = len(self._seen) if proof.replaces is None else proof.replaces
                if aside:
                    self._path(0).replace(self._path(aside))
                draft.replace(self._path(0))
                self._seen = list(self._stamps())
        except OSError as error:
            raise InputError(f"cannot be written: {error.strerror}") from None
        return True

    def _stamps(self) -> Iterator[object]:
        """For each file, what changes when it is replaced."""
        with suppress(OSError):
            for position in count():
                status = self._path(position).lstat()
                yield status.st_ino, status.st_mtime_ns, status.st_size

    def _path(self, position: int) -> Path:
        number = f"+{position + 1}" if position else ""
        return self.folder / f"{self._stem}{number}.certificate.json.gz"


def _document(path: Path) -> object:
    with suppress(InputError):
        return read_json(path)
    return None


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Making a folder is atomic on every file system, shared ones too."""
    lock, deadline = folder / ".lock", time.monotonic() + _LOCK_SECONDS
    while True:
        try:
            lock.mkdir(exist_ok=time.monotonic() > deadline)
            break
        except FileExistsError:
            time.sleep(0.01)
    try:
        yield
    finally:
        with suppress(FileNotFoundError):
            lock.rmdir()
