import json

import pytest

import pkport as pk
from pkport.cli.main import main


@pytest.fixture
def command(data_dir, capsys):
    """Runs `pkport` in this process. Returns its text, its JSON or, on a failure, its complaint."""

    def run(*arguments, status=0):
        try:
            assert main(arguments) == status
        except SystemExit as error:
            assert error.code == status
        printed = capsys.readouterr()
        if status:
            assert not printed.out
            return printed.err
        return json.loads(printed.out) if "--json" in arguments else printed.out

    yield run
    if pk.get_device():
        pk.set_device(0)
