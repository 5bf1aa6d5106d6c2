"""One module for each command, with a function of the same name. To add a command, add its module: nothing lists them.

A module is imported only when its command is run or listed. As `--help` and completion list them all, a command
imports what is slow (pydantic, the store, the loop) inside its function.
"""

import importlib
import importlib.util
from collections.abc import Iterator, Mapping

import click


class Commands(Mapping[str, click.Command]):
    """This package's commands by name, each imported when it is looked up."""

    def __getitem__(self, name: str) -> click.Command:
        module = f"{__name__}.{name}"
        if not (name.isalpha() and importlib.util.find_spec(module)):
            raise KeyError(name)
        command: click.Command = getattr(importlib.import_module(module), name)
        return command

    def __iter__(self) -> Iterator[str]:
        import pkgutil

        return (module.name for module in pkgutil.iter_modules(__path__))

    def __len__(self) -> int:
        return sum(1 for _ in self)
