"""A program written against a release keeps working: its names, arguments and flags are all still there."""

import json
from pathlib import Path

import pytest

from tests.release import surface

RELEASED = json.loads((Path(__file__).parents[1] / "fixtures/release-0.1.0/surface.json").read_text())


def broken_calls(released, today):
    """Why a call that fitted the released parameters might not fit today's, or mean something else."""
    by_name = {parameter["name"]: parameter for parameter in today}
    for place, before in enumerate(released):
        now = by_name.pop(before["name"], None)
        if now is None:
            yield f"{before['name']} is gone"
        elif before["kind"] != "KEYWORD_ONLY" and (now["kind"], today.index(now)) != (before["kind"], place):
            yield f"{before['name']} has moved"
        elif "default" in before and now.get("default") != before["default"]:
            yield f"{before['name']} has another default"
    yield from (f"{name} is new and required" for name, parameter in by_name.items() if "default" not in parameter)


@pytest.mark.parametrize("package", surface.PACKAGES)
def test_released_names_take_the_same_calls(package):
    today = surface.names_of(package)
    for name, before in RELEASED["names"][package].items():
        now = today[name]
        assert now.get("value") == before.get("value"), name
        assert set(now.get("bases", ())) >= set(before.get("bases", ())) - {"Generic"}, name
        assert list(broken_calls(before.get("parameters", ()), now.get("parameters", ()))) == [], name
        for member, parameters in before.get("members", {}).items():
            found = now["members"][member]
            assert (found is None) == (parameters is None), f"{name}.{member}"
            assert list(broken_calls(parameters or (), found or ())) == [], f"{name}.{member}"


@pytest.mark.parametrize("program", surface.PROGRAMS)
def test_released_flags_mean_the_same(program):
    today = surface.flags_of(program)
    for command, before in RELEASED["flags"][program].items():
        assert {flag: today[command].get(flag) for flag in before} == before, command
        assert not [flag for flag, now in today[command].items() if now["required"] and flag not in before], command


@pytest.mark.parametrize(
    ("today", "fault"),
    [
        (lambda a, b=1, *, c=2, d=3: 0, None),
        (lambda a, b=1: 0, "c is gone"),
        (lambda a, new=0, b=1, *, c=2: 0, "b has moved"),
        (lambda a, *, b=1, c=2: 0, "b has moved"),
        (lambda a, b=1, *, c=3: 0, "c has another default"),
        (lambda a, b=1, *, c=2, d: 0, "d is new and required"),
    ],
)
def test_each_kind_of_break_is_noticed(today, fault):
    released = surface.parameters_of(lambda a, b=1, *, c=2: 0)
    assert list(broken_calls(released, surface.parameters_of(today))) == ([fault] if fault else [])
