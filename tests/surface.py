"""The public names, signatures and flags. `python tests/surface.py` records what was added."""

import dataclasses
import inspect
import json
import sys
from importlib import import_module
from pathlib import Path

import typer.main

from unswayed.cli import app

RELEASED = Path(__file__).with_name("released")
SNAPSHOT = RELEASED / "surface.json"
_MODULES = "unswayed", "unswayed.attacks", "unswayed.theory", "unswayed.trades"


def surface():
    """For each name, its parameters. `#` gives a position, and `=` a default."""
    found = dict(_commands("unswayed", typer.main.get_command(app)))
    for module in map(import_module, _MODULES):
        for name in module.__all__:
            found |= _members(f"{module.__name__}.{name}", getattr(module, name))
    return dict(sorted(found.items()))


def breaks(old, new):
    """What a program written against `old` could trip over."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        found += [f"{name} lost {p}" for p in old[name] if p not in new[name]]
        found += [f"{name} needs {p}" for p in new[name] if p not in old[name] and "=" not in p]
    return found


def _commands(name, command):
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    yield (
        name,
        [
            (f"#{arguments.index(p)}" if p in arguments else flag)
            + ("..." if p.multiple or p.nargs == -1 else "")
            + ("" if p.required else f"={p.default}")
            for p in command.params
            for flag in p.opts
        ],
    )
    for word, inner in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", inner)


def _members(name, value):
    found = {name: _parameters(value)}
    if inspect.isclass(value):
        ours = [kind for kind in value.__mro__ if kind.__module__.startswith("unswayed")]
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        names = {field.name for field in fields}.union(*map(vars, ours))
        for member in names:
            if member == "__call__" or not member.startswith(("_", "set_")):
                found[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return found


def _parameters(value):
    try:
        parameters = inspect.signature(value).parameters.values()
    except (TypeError, ValueError):
        return []
    return [
        p.name
        + ("" if p.kind == p.KEYWORD_ONLY else f"#{position}")
        + ("" if p.default is p.empty else f"={getattr(p.default, '__name__', p.default)!r}")
        for position, p in enumerate(parameters)
    ]


if __name__ == "__main__":
    current = surface()
    if broken := breaks(json.loads(SNAPSHOT.read_text()), current):
        sys.exit("\n".join(broken))
    lines = (f"{json.dumps(name)}: {json.dumps(value)}" for name, value in current.items())
    SNAPSHOT.write_text("{\n" + ",\n".join(lines) + "\n}\n")
