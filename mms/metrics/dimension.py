"""The public class of a label on a custom metric."""

from dataclasses import dataclass

__all__ = ["Dimension"]


@dataclass
class Dimension:
    name: str
    value: object

    def __str__(self) -> str:
        return f"{self.name}:{self.value}"

    def to_dict(self) -> dict[str, object]:
        return {"Name": self.name, "Value": self.value}
