"""Fetches a model from where it may be loaded, and finds out what it is."""

import dataclasses
import os
import threading
from pathlib import Path
from typing import Any

from mms import sources
from mms.catalog import Trait, runtime_of
from mms.core import logs
from mms.core.errors import BadRequest, Forbidden, NotFound
from mms.core.registration import Registration
from mms.core.units import MIB
from mms.ipc.paths import Paths
from mms.loading import archives, detection, layout, universal
from mms.loading.detected import Candidate, DetectedModel
from mms.loading.detection import workflow
from mms.loading.detection.manifest import declared_name
from mms.loading.roots import Roots
from mms.loading.threads import in_thread
from mms.loading.tree import GRAPH_FILES
from mms.settings.model import for_model, read_overrides
from mms.settings.server import Settings
from mms.sources.local import stamp_of

_UNIVERSAL_FOLDERS = (Path("/opt/ml/code"), Path("/opt/ml/models/code"))


class Loader:
    """Its methods raise Error with what is wrong."""

    def __init__(self, settings: Settings, paths: Paths) -> None:
        self._settings, self._paths = settings, paths
        self._single_model = not settings.multi_model
        self._roots = Roots(settings, [paths.work])
        self._fetched_code: Path | None = None
        self._submitted = universal.SubmittedCode(settings, paths.work / "submitted")

    async def fetch_universal_code(self) -> None:
        bucket, prefix = self._settings.universal_bucket, self._settings.universal_prefix
        if bucket and prefix and not self._universal_code():
            folder = self._paths.work / "universal"
            self._fetched_code = await in_thread(lambda _: universal.fetch_script(bucket, prefix, folder))

    async def detect(self, registration: Registration, work: Path) -> DetectedModel:
        """Fetch it and say what it is, without installing or running anything."""
        overrides = read_overrides(registration.settings)
        return await in_thread(lambda cancelled: self._detect(registration, overrides, work, cancelled))

    async def look_at(self, url: str, base: str | None) -> str | None:
        """Check that the url may be loaded, and give the model's own name if it has one."""
        if sources.is_remote(url):
            self._allowed_urls(url, base)
            return None
        return await in_thread(lambda _: declared_name(self.local_path(url, base)))

    def _detect(
        self, registration: Registration, overrides: dict[str, Any], work: Path, cancelled: threading.Event
    ) -> DetectedModel:
        if registration.template:
            inline = workflow.from_template(registration.template, Path(registration.base or os.getcwd()))
            return self._with_members(inline, registration)
        fetched, fingerprint = self._fetch(registration, work, cancelled)
        if definition := workflow.from_file(fetched):
            return self._with_members(definition, registration)
        folder = self._as_folder(fetched, work, cancelled)
        root = layout.unwrapped(folder)
        candidate = Candidate(
            folder,
            root,
            registration.name,
            self._single_model,
            for_model(self._settings.model, root, overrides),
            for_model(dataclasses.replace(self._settings.model, handler=None), root, overrides).handler,
            self._universal_code(),
            self._settings.default_model if self._single_model else None,
            self._settings.url_prefixes if _is_confined(registration) else None,
            self._settings.store_poll,
            registration.only_version,
            registration.stopped,
            self._submitted.folder,
        )
        if not (os.path.isdir(folder) and (detected := detection.detect(candidate))):
            raise layout.nothing_found(folder, registration.name, logs.redact(registration.url))
        if self._single_model and self._settings.model_name and len(detected.servables) < 2:
            servables = dict(zip([registration.name], detected.servables.values(), strict=False))
            detected = dataclasses.replace(detected, name=registration.name, servables=servables)
        detected = dataclasses.replace(detected, source=folder, fingerprint=fingerprint)
        if registration.only_version and not detected.folder_versions:
            number = int(registration.only_version)
            kept = {
                name: {number: each[number]} for name, each in detected.servables.items() if number in each
            }
            detected = dataclasses.replace(detected, servables=kept)
        if Trait.MEMBERS in detected.convention.traits:
            return self._with_members(detected, registration)
        # A handler or a predictor's configuration can name a file anywhere. The operator's own are trusted.
        if (
            _is_confined(registration)
            and detected.settings.get("handler", "") != self._settings.model.handler
        ):
            named = [
                detected.entry,
                *detected.code,
                *detected.also_reads,
                *(each for paths in detected.servables.values() for each in paths.values()),
            ]
            shared = [each for each in (candidate.universal_code, self._submitted.found) if each]
            for path in filter(None, named):
                if not any(map(Path(path).is_relative_to, shared)):
                    self._roots.require(path, own_too=True)
        return detected

    def _with_members(self, detected: DetectedModel, registration: Registration) -> DetectedModel:
        """Everything that a workflow names is checked before any of it loads."""
        if registration.is_member:
            raise BadRequest("a workflow cannot be another's member; register it, and call it by its name")
        members = workflow.members(detected, registration)
        for member in members.values():
            if sources.is_remote(member.url):
                self._allowed_urls(member.url, member.base)
            elif member.base:
                self._roots.require(member.url, own_too=True)
        if _is_confined(registration):
            for code in (*detected.code, *detected.options.function_files):
                self._roots.require(code, own_too=True)
        server = dataclasses.replace(self._settings, token=None)  # User code must not find the token.
        options = dataclasses.replace(detected.options, members=members, server=server)
        return dataclasses.replace(detected, options=options)

    def _allowed_urls(self, url: str, base: str | None) -> tuple[str, ...] | None:
        if base and not sources.is_within(url, self._settings.url_prefixes):
            raise Forbidden(f"{logs.redact(url)} is not under the store or a prefix given with --allow-url.")
        return self._settings.url_prefixes if base else None

    def _fetch(self, registration: Registration, work: Path, cancelled: threading.Event) -> tuple[Path, str]:
        """The path, and a fingerprint. That of a local folder covers no more than an archive in it."""
        url = registration.location
        if not sources.is_remote(url):
            path = self.local_path(
                url, registration.base, registration.is_member or bool(registration.folder)
            )
            archive = path if os.path.isfile(path) else layout.lone_archive(path)
            return path, stamp_of(archive.stat()) if archive else ""
        allowed = self._allowed_urls(url, registration.base)
        if not (snapshot := sources.snapshot(url, allowed)):
            raise NotFound(
                f"Could not find valid base path {logs.redact(url)} for servable {registration.name}"
            )
        (work / "fetched").mkdir(parents=True)
        path = sources.download(
            snapshot,
            work / "fetched" / "model",
            cancelled=cancelled,
            report=logs.for_model(registration.name).info,
            max_bytes=int(self._settings.max_archive_mb * MIB),
            allowed=allowed,
        )
        return path, snapshot.fingerprint

    def local_path(self, url: str, base: str | None, own_too: bool = False) -> Path:
        """This blocks on the disk. With a `base`, the path must be within the model roots."""
        path = Path(base or os.getcwd(), url.removeprefix("file://"))
        if base:
            self._roots.require(path, own_too)
            self._roots.require_contents(path)
        return path

    def _as_folder(self, path: Path, work: Path, cancelled: threading.Event) -> Path:
        archive = path if os.path.isfile(path) else layout.lone_archive(path)
        if not archive:
            return path
        if path.name in GRAPH_FILES:
            return path.parent
        (folder := work / "model").parent.mkdir(exist_ok=True)
        if runtime_of(path):
            folder.mkdir()
            (folder / path.name).symlink_to(path)
        else:
            limits = self._settings
            archives.unpack(
                archive,
                folder,
                max_bytes=int(limits.max_archive_mb * MIB),
                max_entries=limits.max_archive_entries,
                cancelled=cancelled,
            )
        return folder

    def _universal_code(self) -> Path | None:
        if self._settings.universal_code:
            return Path(self._settings.universal_code)
        customary = () if self._single_model else _UNIVERSAL_FOLDERS
        return next((each for each in customary if each.is_dir()), self._fetched_code)


def _is_confined(registration: Registration) -> bool:
    """All but the operator's own models are held to the model roots and the allowed urls."""
    return bool(registration.base) or registration.is_from_store
