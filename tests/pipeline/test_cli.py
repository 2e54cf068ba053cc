"""The `hotset` command, the Makefile and the wheel, as a user meets them."""

import inspect
import os
import shlex
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
import typer

from hotset import pipeline
from hotset.pipeline import cli
from hotset.schemas import Manifest

ROOT = Path(__file__).parents[2]


def run(*command, **options):
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, **options)


@pytest.fixture
def hotset(monkeypatch, capsys):
    """Runs the command in this process. Gives its exit status or message, its output and its progress."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["hotset", *map(str, arguments)])
        with pytest.raises(SystemExit) as raised:
            cli.main()
        return (raised.value.code, *capsys.readouterr())

    return call


def test_every_command(hotset, tmp_path):
    log, out = tmp_path / "log.gz", tmp_path / "out"
    assert hotset("synth", "--rows", 700, "--out", log)[0] == 0
    status, summary, progress = hotset("preprocess", log, "--out", out, "--hot-budget", "50%", "--holdout", "10%")
    assert status == 0
    assert "630 train, 35 validation, 35 test" in summary
    assert "gzip, tabs, no header" in progress
    assert "of training samples are hot" in hotset("report", out)[1]
    assert "is sound" in hotset("verify", out)[1]
    assert "holds every row" in hotset("rebudget", out, "--hot-budget", "1GiB", "--out", tmp_path / "all")[1]
    assert "700 test" in hotset("apply", out, log, "--out", tmp_path / "new")[1]
    assert hotset("export", out, "--format", "hugectr", "--out", tmp_path / "exported")[0] == 0
    shutil.rmtree(out / "test")
    assert "is missing" in hotset("verify", out)[0]


@pytest.mark.parametrize("name", ["preprocess", "rebudget", "apply", "verify", "synth"])
def test_options_are_the_python_arguments(name):
    def defaults(function):
        return {
            p.name: p.default
            for p in inspect.signature(function).parameters.values()
            if p.name not in ("context", "progress")
        }

    assert defaults(getattr(cli, name)) == defaults(getattr(pipeline, name))


@pytest.mark.parametrize("name", typer.main.get_command(cli.app).commands)
def test_help_ends_with_examples_that_parse(name, hotset, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    status, text, _ = hotset(name, "--help")
    examples = text.partition("Example:")[2].split("hotset ")[1:]
    assert status == 0
    assert examples
    for example in examples:
        command, *words = shlex.split(example.partition(">")[0])
        assert command == name
        typer.main.get_command(cli.app).commands[name].make_context(name, words)


def test_help_shows_defaults_and_waits_for_no_heavy_library():
    blocked = dict.fromkeys(["dask", "numba", "polars", "pyarrow", "torch"])
    script = f"import sys; sys.modules |= {blocked}; from hotset.pipeline.cli import main; main()"
    done = run(sys.executable, "-c", script, "preprocess", "--help", env=os.environ | {"COLUMNS": "200"})
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("Hot set", "256MiB", "1/7", "one for each core"))


@pytest.mark.slow
def test_the_wheel_runs_outside_the_checkout_without_torch(log, tmp_path):
    assert run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT).returncode == 0
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")
    script = (
        "import sys; sys.modules['torch'] = None; sys.path = [p for p in sys.path if not p.endswith('.src')]; "
        "from hotset.pipeline.cli import main; main()"
    )
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site"), "NUMBA_OPT": "0"}  # it compiles anew
    done = run(sys.executable, "-c", script, "preprocess", log, "--out", "out", cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    assert Manifest.load(tmp_path / "out").vocabulary_samples == 1800

    failed = run(sys.executable, "-c", script, "preprocess", "absent", "--out", "out", cwd=tmp_path, env=environment)
    assert (failed.returncode, failed.stderr) == (1, f"hotset: {tmp_path}/absent does not exist.\n")


@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
@pytest.mark.slow
def test_make_preprocess(log, tmp_path):
    def make(*variables):
        environment = {
            name: value for name, value in os.environ.items() if name not in ("MAKEFLAGS", "INPUT", "OUT", "ARGS")
        }
        ready = [f"VENV={sys.prefix}", f"--assume-old={sys.prefix}/.pipeline"]
        return run("make", "-f", ROOT / "Makefile", *ready, "preprocess", *variables, cwd=tmp_path, env=environment)

    for mistake in ("INPUT=", f"input={log}"):
        assert make(mistake).returncode
    assert not (tmp_path / "out").exists()
    assert "generated demo log" in make().stdout
    assert {shard.kind for shard in Manifest.load(tmp_path / "out/demo").shards} == {"hot", "cold"}
    shutil.copy(log, tmp_path / "my log.tsv")
    assert "2,100 train" in make("INPUT=my log.tsv", "ARGS=--holdout 0").stdout
