"""The order of versions, and the names that go with them."""

import functools
import re

VERSION_HEADER = "x-model-version"
ROUTING_KEY_HEADER = "x-routing-key"
NO_SHADOW = "none"
UNVERSIONED = "1"  # Code that was loaded with no version answers to this one.
NO_VERSION = "-"  # In place of a version, a route takes this for the one load that was given none.


def order(version: str | None) -> list[tuple[int, str]]:
    """1.10 is above 1.9, and any version is above none."""
    return [(int(digits or -1), text) for digits, text in re.findall(r"([0-9]+)|([^0-9]+)", version or "")]


@functools.lru_cache(1024)
def read_weights(traffic: str) -> dict[str, float]:
    """The weights above 0 in a checked `traffic` setting, with the lowest version first. Do not change it."""
    pairs = sorted((each.split(":") for each in traffic.split(",")), key=lambda pair: order(pair[0]))
    return {version: float(weight) for version, weight in pairs if float(weight)}
