"""Which rule holds for an entry: the one in its `mms.toml`, or the API's. The later of them does."""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from mms.core.errors import Error
from mms.loading import layout
from mms.settings.model import RULE_SETTINGS, ModelSettings, layered, read_overrides, read_own
from mms.sources import Snapshot
from mms.supervisor.models.registrations import Registrations
from mms.supervisor.store import fingerprints

_SHADOW = {"shadow"}
_GROUPS = (_SHADOW, {*RULE_SETTINGS} - _SHADOW)  # Each is set, and replaced, as a whole.


class Rule:
    """The rule for one attempt to load an entry. Nothing is stored until `commit`."""

    def __init__(self, stored: Registrations, name: str, folder: Path, snapshot: Snapshot) -> None:
        self._stored, self._name = stored, name
        entry, in_file = stored.entry(name), _read(folder)
        # A file may be missing only while an upload lasts, so the rule that it last stated is remembered.
        stated = [keys for keys in _GROUPS if keys & in_file.keys()]
        self._own = _with_groups(entry.own_rule, stated, in_file)
        self._outdated: set[str] = set()
        settings_file = fingerprints.of_settings(snapshot)
        for keys in stated:
            is_overruled = any(settings_file in entry.overruled.get(each, ()) for each in keys)
            if not is_overruled and any(self._own.get(each) != entry.own_rule.get(each) for each in keys):
                self._outdated |= keys
        self.versions: set[str] = set()  # These have a pin or a weight.
        with contextlib.suppress(Error):  # The load reports settings that do not go together.
            settings = layered(ModelSettings(), in_file, read_overrides(self.settings))
            self.versions = {*settings.weights, *filter(None, [settings.pin])}

    @property
    def settings(self) -> dict[str, Any]:
        """What the API has changed, less what the file has replaced since."""
        changed = self._stored.entry(self._name).settings
        return {key: value for key, value in changed.items() if key not in self._outdated}

    def commit(self) -> None:
        entry = self._stored.entry(self._name)
        self._stored.put_entry(self._name, replace(entry, settings=self.settings, own_rule=self._own))


def overrule(
    stored: Registrations, name: str, keys: Collection[str], folder: Path, earlier: list[Snapshot]
) -> None:
    """The API has set these keys later than the files in `folder`, and than the `earlier` uploads."""
    entry, groups = stored.entry(name), [each for each in _GROUPS if not each.isdisjoint(keys)]
    seen = dict.fromkeys(keys, sorted(set(map(fingerprints.of_settings, earlier))))
    own_rule = _with_groups(entry.own_rule, groups, _read(folder))
    overruled = _with_groups(entry.overruled, groups, seen)
    stored.put_entry(name, replace(entry, own_rule=own_rule, overruled=overruled))


def holds_for(stored: Registrations, name: str, rule: dict[str, Any], uploads: list[Snapshot]) -> bool:
    """Whether the API has set this rule already, and later than these uploads."""
    entry, files = stored.entry(name), set(map(fingerprints.of_settings, uploads))
    return rule.items() <= entry.settings.items() and all(
        files <= set(entry.overruled.get(key, ())) for key in rule
    )


def _with_groups(old: dict[str, Any], groups: list[set[str]], new: dict[str, Any]) -> dict[str, Any]:
    """`old`, with the keys of these groups as `new` has or lacks them."""
    keys = set().union(*groups)
    return {key: old[key] for key in old.keys() - keys} | {key: new[key] for key in new.keys() & keys}


def _read(folder: Path) -> dict[str, Any]:
    try:
        return read_own(layout.unwrapped(folder))
    except Error:  # The load reports a file that is wrong.
        return {}
