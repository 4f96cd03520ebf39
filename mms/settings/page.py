"""Prints docs/settings.md."""

from typing import Any

from mms.settings.declare import declarations, flag_name
from mms.settings.model import ModelSettings
from mms.settings.server import Settings

_INTRODUCTION = """\
# Settings

<!-- Generated from the declarations in mms/settings/ by `make docs`. -->

This is the reference for every setting. Some belong to the server, and the others can also
differ for each model. These two commands do the same:

```sh
mms serve --multi-model --timeout 10
MMS_TIMEOUT=10 mms serve --multi-model
```

A setting such as `port_range` comes from the first of these that has it:

1. the flag of `mms serve`: `--port-range`;
2. the variable `MMS_PORT_RANGE`;
3. its SageMaker variable, if the tables name one;
4. the key `port_range` in the TOML file named by `--config` or `MMS_CONFIG` ([sample](../config/mms.toml)).

A repeatable flag is a list in TOML and comma-separated in a variable. A bad value stops start-up.
A TOML file is UTF-8, or UTF-16 with a byte order mark.
"""

_PER_MODEL = """\
## Per model

These come from the load request, else from `mms.toml` in the model's folder, else from the server as above.
"""


def _table(defaults: Any) -> str:
    rows = ["| Flag | Default | Meaning | SageMaker variable |", "|---|---|---|---|"]
    for name, declaration in declarations(defaults).items():
        value = getattr(defaults, name)
        default = f"{value:g}" if isinstance(value, float) else str(value).lower()
        cells = (
            f"`{flag_name(name)} {declaration.metavar}".rstrip() + "`",
            "" if value in (None, (), {}) else f"`{default}`",
            declaration.help,
            ", ".join(f"`{variable}`" for variable in declaration.variables),
        )
        rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(rows)


def render() -> str:
    return f"{_INTRODUCTION}\n## Server\n\n{_table(Settings())}\n\n{_PER_MODEL}\n{_table(ModelSettings())}\n"


if __name__ == "__main__":
    print(render(), end="")
