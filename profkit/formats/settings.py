"""The gates under `[tool.profkit]` in pyproject.toml."""

import tomllib
from pathlib import Path
from typing import Any

from profkit.errors import ProfkitError
from profkit.model import limits
from profkit.model.limits import Budget, Gates

_KEYS = ("fail-above", "fail-above-memory", "budgets")


def nearest() -> Path | None:
    """The pyproject.toml of the working folder, or of the closest folder above it."""
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next((file for file in files if file.is_file()), None)


def read(path: Path) -> Gates:
    try:
        document = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise ProfkitError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise ProfkitError(f"{path}: TOML must be saved as UTF-8") from error
    except (ValueError, RecursionError) as error:
        raise ProfkitError(f"{path}: not valid TOML: {error}") from error
    try:
        return _gates(_table(_table(document, "tool"), "profkit"))
    except ValueError as error:
        raise ProfkitError(f"{path}: [tool.profkit]: {error}") from error


def _table(parent: dict[str, Any], key: str) -> dict[str, Any]:
    if not isinstance(table := parent.get(key, {}), dict):
        raise ValueError(f"{key} must be a table")
    return table


def _gates(table: dict[str, Any]) -> Gates:
    if unknown := table.keys() - _KEYS:  # A misspelt gate must not pass in silence.
        raise ValueError(f"no setting is called {min(unknown)!r}: use {', '.join(_KEYS)}")
    time, memory = table.get("fail-above"), table.get("fail-above-memory")
    budgets: list[Budget] = []
    for measure, value in _table(table, "budgets").items():
        named = value.items() if isinstance(value, dict) else [("", value)]
        budgets += [limits.budget(measure + f":{n}" * bool(n), str(text)) for n, text in named]
    return Gates(
        None if time is None else limits.time_limit(str(time)),
        None if memory is None else limits.size_limit(str(memory)),
        tuple(budgets),
    )
