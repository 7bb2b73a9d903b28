"""The public names of whichever Python client is imported, and what breaks a caller of them."""

import dataclasses
import importlib
import inspect
import pkgutil

import replayring

# Users get these from other calls, so their constructors are not public.
HANDED_OUT = {"Batch", "Batches", "Table", "VectorWriter", "View", "Writer"}
Parameter = inspect.Parameter
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def public_modules():
    found = pkgutil.walk_packages(replayring.__path__, "replayring.")
    return ["replayring", *(module.name for module in found if "._" not in module.name)]


def public_objects(modules):
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in map(importlib.import_module, modules)
        for name in getattr(module, "__all__", ())
    }


def public_names(modules):
    """Each name with its parameters. A base class is listed as "CLASS(BASE)"."""
    names = {}
    for path, value in public_objects(modules).items():
        names[path] = _parameters(value)
        if not inspect.isclass(value):
            continue
        for base in value.__mro__[1:]:
            if not base.__name__.startswith("_"):
                names[f"{path}({base.__name__})"] = []
        for field in dataclasses.fields(value) if dataclasses.is_dataclass(value) else ():
            names[f"{path}.{field.name}"] = []
        for name, member in inspect.getmembers(value):
            is_special = name.endswith("__") and inspect.isfunction(member)
            is_hook = name in ("__post_init__", "__reduce__", "__getstate__", "__setstate__")
            is_internal = is_hook or (name == "__init__" and value.__name__ in HANDED_OUT)
            if not name.startswith("_") or (is_special and not is_internal):
                # Python itself calls the other special methods, and never by keyword.
                has_keywords = not is_special or name == "__init__"
                names[f"{path}.{name}"] = _parameters(member) if has_keywords else []
    return names


def _parameters(value):
    """The name, the kind and the default of each."""
    found = inspect.signature(value).parameters.values() if inspect.isfunction(value) else ()
    return [(p.name, p.kind, None if p.default is p.empty else repr(p.default)) for p in found]


def breaks(released, today):
    for path, before in released.items():
        if path not in today:
            yield f"{path} is gone"
        elif before:
            yield from (f"{path}: {what}" for what in _broken_parameters(before, today[path]))


def _broken_parameters(before, now):
    by_name = {name: (place, kind, default) for place, (name, kind, default) in enumerate(now)}
    for place, (name, kind, default) in enumerate(before):
        if name not in by_name:
            yield f"{name} is gone"
            continue
        new_place, new_kind, new_default = by_name.pop(name)
        if kind != Parameter.KEYWORD_ONLY and new_kind != kind:
            yield f"{name} is {new_kind.description}"
        elif kind == Parameter.POSITIONAL_OR_KEYWORD and new_place != place:
            yield f"{name} has moved"
        if default not in (None, new_default):
            yield f"the default of {name} was {default}"
    for name, (_, kind, default) in by_name.items():
        if default is None and kind not in VARIADIC:
            yield f"{name} is new and has no default"
