"""A site's own model, named in the task as `package.module:factory`."""

import importlib
import inspect
import traceback

from torch import nn

from peerd.errors import ConfigError, printable
from peerd.task.model import CustomModel


def call_factory(spec: CustomModel) -> nn.Module:
    """Import and call a factory that the site's policy has already allowed."""
    place = f"The task's model.factory {spec.factory}"
    module_name, function_name = spec.factory.split(":")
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
        inspect.signature(factory).bind(**spec.arguments)
    except TypeError as error:
        raise ConfigError(
            f"{place} does not fit model.arguments ({printable(str(error))}); "
            "list there the keywords that it takes."
        ) from None
    try:
        model = factory(**spec.arguments)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        raise ConfigError(
            f"{place} raised {type(error).__name__}: {printable(str(error)).rstrip('.')}, "
            f"at {frame.filename}, line {frame.lineno}; correct it or model.arguments."
        ) from error
    if not isinstance(model, nn.Module):
        raise ConfigError(f"{place} gave a {type(model).__name__}; make it return an nn.Module.")
    return model
