"""A folder of certificates, with a file for each game and class of policies."""

from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cmarl_opt._base.errors import InputError
from cmarl_opt._base.notation import read_json
from cmarl_opt._base.options import path_option
from cmarl_opt._formats.files import PathLike, check_writable, write_json
from cmarl_opt._model.policy_class import PolicyClass


class Shelf:
    def __init__(self, folder: PathLike) -> None:
        self.folder = path_option("folder", folder)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{folder}: cannot be made a folder: {error.strerror}") from None
        check_writable(self._path("certificate", ()))

    def get(self, name: str, words: tuple[str, ...]) -> dict[str, Any] | None:
        """What is stored for this game and class, unchecked. A misfiled proof is moved aside."""
        path = self._path(name, words)
        try:
            stored = read_json(path)
            own = _words(stored)
        except InputError:
            return None
        if own == words:
            return dict(stored)
        places = (self._path(name, [*own, *[str(copy)] * (copy > 1)]) for copy in count(1))
        try:
            path.rename(next(place for place in places if not place.exists()))
        except OSError as error:
            raise InputError(f"{path}: cannot be moved aside: {error.strerror}") from None
        return None

    def put(self, name: str, certificate: dict[str, Any]) -> None:
        write_json(self._path(name, _words(certificate)), certificate)

    def _path(self, name: str, words: Iterable[str]) -> Path:
        return self.folder / f"{'+'.join([quote(name, safe=''), *words])}.certificate.json.gz"


def _words(certificate: object) -> tuple[str, ...]:
    if not isinstance(certificate, dict):
        raise InputError("is no certificate")
    return PolicyClass.named(certificate.get("policies")).words
