"""Which rule an entry has: the one from its `mms.toml` or the one from the API, whichever was set last."""

import contextlib
from dataclasses import replace
from pathlib import Path

from mms.core.errors import Error
from mms.loading import layout
from mms.settings.model import RULE_SETTINGS, ModelSettings, for_model, read_overrides, read_own
from mms.supervisor.models.model import Model
from mms.supervisor.models.registrations import Registrations


def settle(stored: Registrations, name: str, folder: Path, old: Model | None) -> set[str]:
    """Drop the API's rule if the file has a new one. Return the versions that have a pin or a weight."""
    with contextlib.suppress(Error):  # The load reports a file that is wrong.
        root, entry = layout.unwrapped(folder), stored.entry(name)
        own = {key: value for key, value in read_own(root).items() if key in RULE_SETTINGS}
        if own and own != entry.own_rule:
            entry = replace(
                entry, settings={k: v for k, v in entry.settings.items() if k not in RULE_SETTINGS}
            )
            if old:  # Its settings carry over to the new one.
                old.registration = replace(old.registration, settings=entry.settings)
        stored.put_entry(name, replace(entry, own_rule=own))
        settings = for_model(ModelSettings(), root, read_overrides(entry.settings))
        return {*settings.weights, *filter(None, [settings.pin])}
    return set()
