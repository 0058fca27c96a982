"""The Python names of a release and their arguments: how to record them, and how to hold a later version to them."""

import ast
import inspect
from importlib import import_module
from pathlib import Path

_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def record_names(modules):
    """Each public name by its module. A class also gives `Class.member` for each method, property and field."""
    recorded = {}
    for module in map(import_module, modules):
        names = recorded[module.__name__] = {}
        for name in getattr(module, "__all__", None) or _defined_in(module):
            value = getattr(module, name)
            names[name] = _parameters(value)
            for member in vars(value) if inspect.isclass(value) else ():
                if not member.startswith("_"):
                    names[f"{name}.{member}"] = _parameters(getattr(value, member))
    return recorded


def broken_names(module_name, names):
    """What a program written against the recorded names would now trip over."""
    module = import_module(module_name)
    for name, promised in names.items():
        value = module
        try:
            for part in name.split("."):
                value = getattr(value, part)
        except AttributeError:
            yield f"{name} is gone"
            continue
        if promised is not None:
            yield from (f"{name}: {fault}" for fault in broken_arguments(promised, _parameters(value) or []))


def broken_arguments(promised, offered):
    """Both are lists of [name, kind, whether it is optional]."""
    places = {name: (place, kind, optional) for place, (name, kind, optional) in enumerate(offered)}
    for place, (name, kind, optional) in enumerate(promised):
        new_place, new_kind, still_optional = places.pop(name, (None, None, None))
        if new_kind is None:
            yield f"no longer takes {name}"
        elif kind in _POSITIONAL and new_place != place:
            yield f"{name} has moved"
        elif new_kind not in (kind, "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is now {new_kind}"
        elif optional and not still_optional:
            yield f"{name} is now required"
    yield from (f"requires the new argument {name}" for name, (_, _, optional) in places.items() if not optional)


def _defined_in(module):
    for node in ast.parse(Path(module.__file__).read_text()).body:
        if isinstance(node, ast.Assign | ast.AnnAssign):
            name = getattr(node.targets[0] if isinstance(node, ast.Assign) else node.target, "id", "_")
        else:
            name = getattr(node, "name", "_")
        if not name.startswith("_") and len(name) > 1:  # single letters are type variables
            yield name


def _parameters(value):
    if not callable(value) or not (inspect.isclass(value) or inspect.isroutine(inspect.unwrap(value))):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:  # a class with a built-in constructor
        return None
    return [
        [each.name, each.kind.name, each.default is not each.empty or each.kind.name.startswith("VAR_")]
        for each in parameters
    ]
