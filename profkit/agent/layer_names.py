"""The names that a model gives its layers, such as `Net.encoder.up`. No layer is kept alive."""

from __future__ import annotations

import gc
from functools import partial
from itertools import chain, compress, count, starmap, tee
from weakref import ref

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

# Compiling, sharding or checkpointing a layer must not rename it.
_WRAPPED = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
_PARALLEL, _REPLICATED = ("DataParallel", "DeepSpeedEngine"), ("module", "_layers")


class Named:
    __slots__ = ("labels", "layer", "name")

    def __init__(self, layer: Any, name: str) -> None:
        self.name = name
        # No Python code runs when the layer is freed, which torch.compile would try to trace.
        self.layer = ref(layer, partial(known.pop, id(layer)))
        self.labels: dict[object, int] = {}
        """The journal's label for each line that has called it."""


bases: list[type] = []
"""The classes of all layers, one for each framework."""
known: dict[int, Named] = {}
_roots: dict[str, Named] = {}
_unplaced: list[Named] = []


def learn(running: list[Any]) -> Named:
    """Name the last of the layers that are running, each inside the one before it."""
    above = None
    for layer in running:
        if id(layer) not in known:
            kind = type(_unwrapped(layer)).__name__
            _name_all(layer, f"{above.name}.{kind}" if above else _free_name(layer, kind))
            if not above and "_is_replica" not in vars(layer):
                _roots[known[id(layer)].name] = known[id(layer)]
                alive = [one for one in _unplaced if one.layer() is not None]
                _unplaced[:] = [*alive, known[id(layer)]]
        above = known[id(layer)]
    return known[id(running[-1])]


def as_called(name: str, caller: str, caller_as_called: str) -> str:
    """A layer has one name, but one that several call belongs under each of them in turn."""
    if f"{name}.".startswith(f"{caller}."):
        return caller_as_called + name[len(caller) :]
    if caller.startswith(f"{name}."):  # the model calls itself
        return name
    parts = name.split(".")
    last = max((at for at, part in enumerate(parts) if not part.isdecimal()), default=0)
    return ".".join([caller_as_called, *parts[last:]])


def _free_name(layer: Any, kind: str) -> str:
    """A second model of a class is `Net#2`. DataParallel makes new copies at every step."""
    inner = known.get(id(_unwrapped(layer)))
    if inner or "_is_replica" in vars(layer):
        return inner.name if inner else kind
    names = (f"{kind}#{number}" if number > 1 else kind for number in count(1))
    return next(name for name in names if name not in _roots or _roots[name].layer() is None)


def _children(layer: Any) -> list[tuple[str, Any]]:
    held = vars(layer).get("_modules") or vars(layer).get("_sub_layers") or {}
    return [(key, child) for key, child in held.items() if child is not None]


def _only_wraps(layer: Any, key: str) -> bool:
    return key in _WRAPPED or (key in _REPLICATED and type(layer).__name__.endswith(_PARALLEL))


def _unwrapped(layer: Any) -> Any:
    inner = (child for key, child in _children(layer) if _only_wraps(layer, key))
    return next(map(_unwrapped, inner), layer)


def kind_of(layer: Any) -> str:
    return type(_unwrapped(layer)).__name__


def _walk(root: Any, name: str) -> dict[int, tuple[Any, str]]:
    """A layer that is held twice has its first name, as in `named_modules`."""
    found: dict[int, tuple[Any, str]] = {}
    waiting = [(root, name)]
    while waiting:
        layer, name = waiting.pop()
        if id(layer) not in found:
            found[id(layer)] = layer, name
            for key, child in reversed(_children(layer)):
                waiting.append((child, name if _only_wraps(layer, key) else f"{name}.{key}"))
    return found


def _name_all(root: Any, root_name: str) -> None:
    for key, (layer, name) in _walk(root, root_name).items():
        if key not in known:
            known[key] = Named(layer, name)


def better_names() -> dict[str, str]:
    """For layers that were called directly, but belong to a model that never was, as under
    Lightning. Layers do not know their holders, so this searches the heap."""
    roots = {id(layer): one.name for one in _roots.values() if (layer := one.layer()) is not None}
    is_due = len(roots) > 1 and any(one.layer() is not None for one in _unplaced)
    _unplaced.clear()
    if not is_due:
        return {}
    classes = list(bases)
    for kind in classes:
        classes.extend(type.__subclasses__(kind))
    # All in C: another thread must not run while this one holds the objects that it is building.
    is_layer, everything = (
        set(classes).__contains__,
        chain.from_iterable(starmap(gc.get_objects, [()])),
    )
    objects, kinds = tee(everything)
    layers = list(compress(objects, map(is_layer, map(type, kinds))))
    held = {id(child) for layer in layers for _, child in _children(layer)}
    better: dict[str, str] = {}
    taken = set(roots.values())
    for top in (one for one in layers if id(one) not in held and id(one) not in roots):
        names = (f"{kind_of(top)}#{number}" if number > 1 else kind_of(top) for number in count(1))
        inside = _walk(top, name := next(name for name in names if name not in taken))
        for key in inside.keys() & roots.keys():
            if inside[key][1] != name:
                better.setdefault(roots[key], inside[key][1])
                taken.add(name)
    return better
