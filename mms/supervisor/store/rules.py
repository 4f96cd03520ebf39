"""Which rule an entry has: the one from its `mms.toml` or the one from the API, whichever was set last."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from mms.core.errors import Error
from mms.loading import layout
from mms.settings.model import RULE_SETTINGS, ModelSettings, layered, read_overrides, read_own
from mms.supervisor.models.model import Model
from mms.supervisor.models.registrations import Registrations

_SHADOW = {"shadow"}
_GROUPS = (_SHADOW, {*RULE_SETTINGS} - _SHADOW)  # Each is set, and replaced, as a whole.


class Rule:
    """The rule for one attempt to load an entry. Nothing is stored unless that succeeds."""

    def __init__(self, stored: Registrations, name: str, folder: Path) -> None:
        self._stored, self._name = stored, name
        self._own: dict[str, Any] = {}
        self._outdated: set[str] = set()
        self.versions: set[str] = set()  # These have a pin or a weight.
        with contextlib.suppress(Error):  # The load reports a file that is wrong.
            in_file, before = read_own(layout.unwrapped(folder)), stored.entry(name).own_rule
            self._own = own = {key: value for key, value in in_file.items() if key in RULE_SETTINGS}
            for keys in _GROUPS:
                if keys & own.keys() and any(own.get(each) != before.get(each) for each in keys):
                    self._outdated |= keys
            settings = layered(ModelSettings(), in_file, read_overrides(self.settings))
            self.versions = {*settings.weights, *filter(None, [settings.pin])}

    @property
    def settings(self) -> dict[str, Any]:
        """What the API has changed, less what the file has replaced since."""
        return self._current(self._stored.entry(self._name).settings)

    @contextlib.contextmanager
    def replacing(self, old: Model | None) -> Iterator[None]:
        """The old model's settings carry over to the new one, so it loses the outdated ones meanwhile."""
        hidden = {k: v for k, v in old.registration.settings.items() if k in self._outdated} if old else {}
        if old:
            old.registration = replace(old.registration, settings=self._current(old.registration.settings))
        try:
            yield
        except BaseException:
            if old:
                old.registration = replace(old.registration, settings=hidden | old.registration.settings)
            raise
        entry = self._stored.entry(self._name)
        self._stored.put_entry(self._name, replace(entry, settings=self.settings, own_rule=self._own))

    def _current(self, settings: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in settings.items() if key not in self._outdated}
