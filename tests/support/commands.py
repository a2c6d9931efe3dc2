"""Running the command line in this process."""

import csv
import io
import json
import shlex

from click.testing import CliRunner

from qkern.cli.main import main


def run(command, code=0, **options):
    result = CliRunner().invoke(main, shlex.split(command), catch_exceptions=False, **options)
    assert result.exit_code == code, result.output
    return result


def answer(command):
    return json.loads(run(f"{command} --json").stdout)


def rows(result):
    return list(csv.reader(io.StringIO(result.stdout_bytes.decode(), newline="")))
