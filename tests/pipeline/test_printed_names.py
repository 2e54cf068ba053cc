"""The commands' own lines escape a name's control characters, and keep their own line breaks."""

import shutil

import pytest
from typer.testing import CliRunner

from hotset.pipeline.cli import app
from hotset.schemas import HotsetError
from tests.pipeline.runtime.test_terminal import NAME, SHOWN


def run(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False).stdout


@pytest.mark.parametrize("command", ["report", "verify"])
def test_a_datasets_name(command, dataset, tmp_path):
    printed = run(command, shutil.copytree(dataset, tmp_path / NAME))
    assert SHOWN in printed
    assert printed.replace("\n", "").isprintable()


def test_a_generated_logs_name(tmp_path):
    assert SHOWN in run("synth", "--rows", 3, "--out", tmp_path / NAME)


def test_each_fault_has_its_line(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "dataset")
    for name in "ab":
        (copy / "train" / name).touch()
    with pytest.raises(HotsetError, match=r"has 2 faults\.\n.*a: a stray.*\n.*b: a stray"):
        run("verify", copy)
