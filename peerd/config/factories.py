"""Code at this site that a task names as `package.module:factory`: a model or an objective."""

import importlib
import inspect
import traceback
from collections.abc import Mapping
from typing import Any

from peerd.errors import ConfigError, printable


def call_factory(table: str, name: str, arguments: Mapping[str, object]) -> Any:
    """Import and call a factory that the site's policy has already allowed."""
    place = f"The task's {table}.factory {name}"
    module_name, function_name = name.split(":")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, SyntaxError) as error:
        raise ConfigError(
            f"{place} cannot be imported ({printable(str(error))}); "
            "install it in peerd's environment or add its folder to PYTHONPATH."
        ) from None
    factory = getattr(module, function_name, None)
    if not callable(factory):
        raise ConfigError(
            f"{place} is not a function or class of {module_name}; "
            "install the version that the task's owner uses."
        )
    try:
        inspect.signature(factory).bind(**arguments)
    except TypeError as error:
        raise ConfigError(
            f"{place} does not fit {table}.arguments ({printable(str(error))}); "
            "list there the keywords that it takes."
        ) from None
    try:
        return factory(**arguments)
    except Exception as error:
        raise ConfigError(
            f"{place} {describe_failure(error)}; correct it or {table}.arguments."
        ) from error


def describe_failure(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return (
        f"raised {type(error).__name__}: {printable(str(error)).rstrip('.')}, "
        f"at {frame.filename}, line {frame.lineno}"
    )
