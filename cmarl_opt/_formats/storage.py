"""Find a game by file or by catalogue name, and save one."""

from pathlib import Path

from .._errors import InputError, located, unknown
from .._files import PathLike, read_json, write_json
from .._game import Game
from .._numbers import Number, rational
from .game_reader import read_game
from .game_writer import game_document

GameSource = Game | PathLike
"""A game, the path of a game file, or the name of a catalogue model."""

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the catalogue inside the package; a checkout has it alongside.
_CATALOGUE = _PACKAGE / "_models" if (_PACKAGE / "_models").is_dir() else _PACKAGE.parent / "models"


def models() -> tuple[str, ...]:
    """The names of the catalogue's models, each of which `load` accepts."""
    return tuple(sorted(path.stem for path in _CATALOGUE.glob("*.json")))


def load(source: PathLike, *, discount: Number | None = None) -> Game:
    """Read a game file or a catalogue model. `discount` overrides the file's own."""
    with located("discount"):
        override = None if discount is None else rational(discount)
    path = _find(source)
    with located(source):
        return read_game(read_json(path), name=path.name.split(".")[0], discount=override)


def save(game: Game, path: PathLike) -> None:
    """Write a game exactly, as `.json` or `.json.gz`."""
    write_json(path, game_document(game, by_name=True))


def as_game(source: GameSource) -> Game:
    return source if isinstance(source, Game) else load(source)


def _find(source: PathLike) -> Path:
    path = Path(source)
    if str(source) in models() and not path.is_file():
        return _CATALOGUE / f"{source}.json"
    if path.suffix or len(path.parts) > 1 or path.exists():
        return path
    raise InputError(f"there is no such file, and {unknown('model', str(source), models())}")
