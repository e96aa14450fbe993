# mypy: allow-untyped-defs, allow-untyped-calls
"""Python runs this as it starts, because `profkit record` puts this folder on PYTHONPATH.

Any Python that the program starts will see it, so its syntax is that of every version.
"""

import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = os.path.dirname(os.path.dirname(_HERE))


def _load(name, folder, search):
    from importlib.machinery import ModuleSpec, SourceFileLoader

    path = os.path.join(folder, "__init__.py")
    loader = SourceFileLoader(name, path)
    module = sys.modules[name] = type(sys)(name)
    module.__spec__ = ModuleSpec(name, loader, origin=path)
    module.__spec__.submodule_search_locations = module.__path__ = search
    module.__file__, module.__loader__, module.__package__ = path, loader, name
    loader.exec_module(module)
    return module


def _record():
    """Provide the parent's recorder. The rest of profkit is the program's own copy, if any."""
    finders = (finder for finder in sys.meta_path if hasattr(finder, "find_spec"))
    installed = next(filter(None, (finder.find_spec("profkit", None) for finder in finders)), None)
    search = list(installed.submodule_search_locations or ()) if installed else []
    package = _load("profkit", _PACKAGE, search)
    agent = os.path.join(_PACKAGE, "agent")
    package.agent = _load("profkit.agent", agent, [agent])
    __import__("profkit.agent.entry", fromlist=["_"]).record_this_process()


def _run_their_sitecustomize():
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if "sitecustomize" not in str(error):
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != _HERE]
try:
    if sys.version_info >= (3, 9):  # noqa: UP036
        _record()
    else:
        sys.stderr.write("profkit: cannot record a Python older than 3.9\n")
finally:
    _run_their_sitecustomize()
