"""What a template holds, and what a model would have it hold."""

from dataclasses import dataclass
from typing import TypeAlias

Variables: TypeAlias = tuple[tuple[str, str], ...]

# Each request to a template starts with one of these bytes.
FORK = b"f"
IMPORT = b"i"

REQUEST_PATH = "mms.instance.request_path"


@dataclass(frozen=True)
class TemplateSpec:
    """Models share a template if their specs are equal. The fields take effect in this order."""

    runtime: str = ""  # This runtime's `preload()` has run.
    environment: Variables = ()  # The model's configuration sets these.
    server_modules: tuple[str, ...] = ()  # These keep the server's libraries, whatever `import_path` has.
    import_path: tuple[str, ...] = ()  # These folders hold installed requirements.
    assignments: Variables = ()  # The model's code sets these variables before its first import.
    libraries: tuple[str, ...] = ()  # It imports these, and further parts of them as models ask.
    is_fixed: bool = False  # It imports just `libraries`, which then are modules.
    installed_at: tuple[int, ...] = ()  # An install changes these times, and so gets a new template.

    @property
    def base(self) -> "TemplateSpec":
        """The template that any model of this runtime can be forked from."""
        return TemplateSpec(runtime=self.runtime)


@dataclass(frozen=True, eq=False)
class Preimports:
    """The imports that a template may do in one model's place."""

    template: TemplateSpec  # Its `libraries` are still to be chosen.
    modules: tuple[str, ...] = ()  # Each is `MODULE` or `MODULE:NAME`, in the order of the model's code.
    server_modules: tuple[str, ...] = ()  # These serve the model, and are imported with its libraries.
    limit: str | None = None  # This says why nothing beyond `modules` may be imported ahead.
    code_digest: str = ""  # Models with the same code learn from each other's first instance.
