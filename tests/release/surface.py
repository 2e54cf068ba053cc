"""A package's public names, signatures and flags as plain data.

To pin a release, run `python -m tests.release.surface > tests/fixtures/release-X/surface.json` on it.
"""

import dataclasses
import importlib
import inspect
import json

import typer

PACKAGES = ("hotset.schemas", "hotset.pipeline", "hotset.trainer")
PROGRAMS = {"hotset": "hotset.pipeline.cli", "hotset-train": "hotset.trainer.cli"}
PROTOCOLS = ("__len__", "__iter__", "__getitem__")


def parameters_of(function):
    def default(value):
        return "a function" if inspect.isfunction(value) else repr(value)

    return [
        {"name": p.name, "kind": p.kind.name, **({} if p.default is p.empty else {"default": default(p.default)})}
        for p in inspect.signature(function).parameters.values()
    ]


def members_of(kind):
    """Methods with their parameters, and fields and properties. What other libraries' classes bring is theirs."""
    members = {field.name: None for field in dataclasses.fields(kind)} if dataclasses.is_dataclass(kind) else {}
    for owner in kind.__mro__:
        for name in vars(owner) if owner.__module__.startswith("hotset.") else ():
            if name in PROTOCOLS or not name.startswith("_"):
                member = getattr(kind, name)
                members[name] = parameters_of(member) if inspect.isroutine(member) else None
    return members


def describe(thing):
    if inspect.isfunction(thing):
        return {"parameters": parameters_of(thing)}
    if not inspect.isclass(thing):
        return {"value": thing}
    bases = [base.__name__ for base in thing.__mro__[1:-1]]
    if issubclass(thing, Exception):
        return {"bases": bases}
    return {"bases": bases, "parameters": parameters_of(thing), "members": members_of(thing)}


def names_of(package):
    module = importlib.import_module(package)
    return {name: describe(getattr(module, name)) for name in module.__all__}


def flags_of(program):
    """For each command, its arguments by position and its options by each spelling."""
    group = typer.main.get_command(importlib.import_module(PROGRAMS[program]).app)
    commands = {}
    for name, command in {"": group, **group.commands}.items():
        arguments = [p for p in command.params if p.param_type_name == "argument"]
        commands[name] = {
            spelling: {
                "required": p.required,
                "default": repr(p.default),
                "takes_a_value": not getattr(p, "is_flag", False),
                "repeats": p.multiple or p.nargs < 0,
            }
            for p in command.params
            for spelling in ([f"argument {arguments.index(p) + 1}"] if p in arguments else p.opts + p.secondary_opts)
        }
    return commands


if __name__ == "__main__":
    names = {package: names_of(package) for package in PACKAGES}
    flags = {program: flags_of(program) for program in PROGRAMS}
    print(json.dumps({"names": names, "flags": flags}, indent=1))
