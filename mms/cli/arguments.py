"""Command-line parsing that fails in one line."""

import argparse
import os
from collections.abc import Mapping
from typing import NoReturn

from mms.core.errors import BadRequest, Error
from mms.settings import server
from mms.settings.declare import Declaration, flag_name
from mms.settings.model import MODEL_SETTINGS


class Parser(argparse.ArgumentParser):
    failure: type[Error] = BadRequest

    def __init__(self, command: str, description: str) -> None:
        super().__init__(prog=f"mms {command}", description=description, allow_abbrev=False)

    def error(self, message: str) -> NoReturn:
        raise self.failure(f"{message} (see {self.prog} --help)")

    def add_settings(self) -> None:
        self.add_argument("--config", metavar="FILE", help="TOML file of settings.")
        self.add_table("server", server.SERVER_SETTINGS)
        self.add_table("defaults for each model", MODEL_SETTINGS)

    def add_table(self, title: str, table: Mapping[str, Declaration]) -> None:
        group = self.add_argument_group(title)
        for name, declaration in table.items():
            flag, text = flag_name(name), declaration.help.replace("%", "%%")
            if not declaration.metavar:
                group.add_argument(flag, action=argparse.BooleanOptionalAction, help=text)
            else:
                action = "append" if declaration.repeatable else "store"
                group.add_argument(flag, action=action, metavar=declaration.metavar, help=text)


def resolve_settings(arguments: argparse.Namespace) -> server.Settings:
    config = arguments.config or os.environ.get("MMS_CONFIG")
    return server.resolve(vars(arguments), os.environ, config, arguments.path)
