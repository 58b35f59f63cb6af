"""A listing of the public names, signatures and flags, which every release must keep.

tests/test_released.py compares it with the snapshot in tests/released/. After adding a name or a
flag, run `python tests/surface.py` to update the snapshot. It refuses if anything would break.
"""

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
PUBLIC_MODULES = (
    "unswayed",
    "unswayed.adapters",
    "unswayed.attacks",
    "unswayed.theory",
    "unswayed.trades",
)
# An adapter only constructs these classes, so their members are internal and may change.
_OPAQUE_CLASSES = {f"unswayed.adapters.{name}" for name in ("ReLUNetwork", "Tree", "TreeEnsemble")}


def surface():
    """Return the parameters of each public name and command.

    In a parameter, `#` is followed by its position and `=` by its default. `...` marks a flag or
    an argument that takes several values.
    """
    found = dict(_commands("unswayed", typer.main.get_command(app)))
    for module in map(import_module, PUBLIC_MODULES):
        for name in module.__all__:
            found |= _members(f"{module.__name__}.{name}", getattr(module, name))
    return dict(sorted(found.items()))


def breaks(old, new):
    """Return the differences that could break a program that was written against `old`."""
    found = [f"{name} is gone" for name in old if name not in new]
    for name in old.keys() & new.keys():
        found += [f"{name} lost {p}" for p in old[name] if p not in new[name]]
        found += [f"{name} needs {p}" for p in new[name] if p not in old[name] and "=" not in p]
    return found


def _commands(name, command):
    """Yield the name and the parameters of a command, and of each of its subcommands."""
    arguments = [p for p in command.params if p.param_type_name == "argument"]
    parameters = []
    for parameter in command.params:
        labels = [f"#{arguments.index(parameter)}"] if parameter in arguments else parameter.opts
        repeats = "..." if parameter.multiple or parameter.nargs == -1 else ""
        default = "" if parameter.required else f"={parameter.default}"
        parameters += [label + repeats + default for label in labels]
    yield name, parameters
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{name} {word}", subcommand)


def _members(name, value):
    """Return the parameters of a public object and, if it is a class, of its public members."""
    found = {name: _parameters(value)}
    if inspect.isclass(value) and name not in _OPAQUE_CLASSES:
        our_classes = [cls for cls in value.__mro__ if cls.__module__.startswith("unswayed")]
        fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
        names = {field.name for field in fields}.union(*map(vars, our_classes))
        for member in names:
            # scikit-learn generates the set_* methods, and they vary with its version.
            if member == "__call__" or not member.startswith(("_", "set_")):
                found[f"{name}.{member}"] = _parameters(getattr(value, member, None))
    return found


def _parameters(value):
    """Describe the parameters of a callable. Any other value has none."""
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
