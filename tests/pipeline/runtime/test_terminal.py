"""What names and logs hold is shown on a terminal, and never obeyed by it."""

import pickle
import shutil

import pytest

from hotset.pipeline import export, preprocess, verify
from hotset.schemas import HotsetError, InputError

NAME = "día\x1b[2J\r\n\x07\x9b\u202e"
SHOWN = r"día\x1b[2J\r\n\x07\x9b\u202e"


def test_in_errors(tmp_path):
    with pytest.raises(InputError) as raised:
        preprocess(tmp_path / f"{NAME}\udcff", tmp_path / "out")
    assert SHOWN + r"\udcff" in str(raised.value)
    assert str(raised.value).isprintable()
    assert str(pickle.loads(pickle.dumps(raised.value))) == str(raised.value)


def test_an_error_of_several_lines():
    assert str(HotsetError("Two faults.", NAME)) == f"Two faults.\n{SHOWN}"


def test_in_progress(log, tmp_path, capsys):
    preprocess(shutil.copy(log, tmp_path / NAME), tmp_path / f"{NAME}.out", progress=True)
    printed = capsys.readouterr().err
    assert f"Reading {tmp_path}/{SHOWN}" in printed
    assert printed.replace("\n", "").isprintable()


def test_in_faults_and_notes(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "dataset")
    (copy / "train" / NAME).touch()
    assert verify(copy) == [f"{copy}/train/{SHOWN}: a stray file, which the manifest does not list."]
    notes = export(copy, tmp_path / NAME, format="dlrm")
    assert SHOWN in "".join(notes)
    assert "".join(notes).isprintable()
