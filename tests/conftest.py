import json
from dataclasses import dataclass

import pytest

from cmarl_opt._cli.app import run


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def cli(capsys):
    """Run the command line in this process."""

    def invoke(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as exit:
            run([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *capsys.readouterr())

    return invoke


@pytest.fixture
def write(tmp_path):
    """Write text, bytes or a JSON document, and return its path."""

    def to_file(content, name="file.json"):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return tmp_path / name

    return to_file
