"""`Config`: the methods that every config has."""

from __future__ import annotations

import abc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, BinaryIO, Self

from burngen.configs.fields import ConfigReader, config_to_dict
from burngen.configs.files import load_config, save_config


class Config(metaclass=abc.ABCMeta):  # noqa: B024
    """The methods of a class decorated with `@config`.

    Subclassing is optional, since the decorator adds the methods anyway: it shows them to type
    checkers.
    """

    def to_dict(self) -> dict[str, Any]:
        """Every field, in the form that Burn's JSON gives it."""
        return config_to_dict(self)

    @classmethod
    def from_dict(cls, data: Mapping[str, Any], strict: bool = True) -> Self:
        """The config for a dict like that of `to_dict`. A key that is missing takes its default.

        Raises:
            LoadingError: Lists every wrong type, every missing key that has no default and,
                unless `strict` is False, every unknown key.
        """
        return ConfigReader(cls, data, strict).build()

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the config as JSON, atomically, and return the path, which is used as it is.

        Raises:
            RecorderError: The file holds something else, such as weights or a checkpoint.
        """
        return save_config(self, path)

    @classmethod
    def load(cls, path: str | os.PathLike[str] | BinaryIO | bytes, strict: bool = True) -> Self:
        """Read a JSON file, or a weights file or checkpoint that holds a config of this class.

        A folder stands for its `config.json`.

        A config in a weights file is found by its class's name, so pass `strict=False` after
        renaming the class. In JSON, a comment or a trailing comma is an error.

        Raises:
            LoadingError: The file holds no such config, or one that does not fit the class.
            RecorderError: The file cannot be read.
        """
        loaded: Self = load_config(cls, path, strict)
        return loaded
