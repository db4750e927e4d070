"""The package's door to the checker."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from . import checker
from ._errors import CertificateError, InputError, located
from ._files import PathLike, read_json
from ._formats.game_writer import game_document
from ._formats.storage import GameSource, as_game
from ._interval import Interval
from ._result import Verified

CertificateSource = dict[str, Any] | PathLike


def verify(certificate: CertificateSource, *, game: GameSource | None = None) -> Verified:
    """Check a certificate, given as a path or a document, and that it is about `game`.

    Raises `CertificateError` if it breaks a rule, and `InputError` if it cannot be read.
    """
    expected = None if game is None else game_document(as_game(game))
    with located("certificate" if isinstance(certificate, dict) else certificate), checking():
        document = certificate if isinstance(certificate, dict) else read_json(certificate)
        claims = checker.check(document, expected)
    return Verified(*(Interval(claim.lower, claim.upper) for claim in claims))


@contextmanager
def checking() -> Iterator[None]:
    """Turn the checker's exceptions into the package's."""
    try:
        yield
    except checker.Unreadable as error:
        raise InputError(str(error)) from None
    except checker.Rejected as error:
        raise CertificateError(str(error)) from None
