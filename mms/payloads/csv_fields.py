"""The text of a CSV field as a value of a given dtype. A field that is not one raises ValueError."""

import functools
import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal

_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?")
_NON_FINITE = re.compile(r"[+-]?(?:nan|inf|infinity)", re.IGNORECASE | re.ASCII)
_DECIMAL_COMMA = re.compile(r"[+-]?[0-9]*,[0-9]+(?:[eE][+-]?[0-9]{1,4})?")
_THOUSANDS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_INTEGER_TYPE = re.compile(r"(u?)int([0-9]+)")
_NAME = re.compile(r"[#\s]*[^\W\d]")
_VALUE_WORDS = {"na", "n/a", "#n/a", "null", "none", "true", "false"}
_BOOLEANS = {"true": True, "1": True, "false": False, "0": False, "1.0": True, "0.0": False}


def is_number(field: str) -> bool:
    field = field.strip()
    return any(pattern.fullmatch(field) for pattern in (_NUMBER, _NON_FINITE, _DECIMAL_COMMA))


def is_name(field: str) -> bool:
    is_value = field.strip().lower() in _VALUE_WORDS or is_number(field)
    return bool(_NAME.match(field)) and not is_value


def has_decimal_commas(fields: Iterable[str]) -> bool:
    """Whether some comma cannot be a thousands separator, which settles the others."""
    numbers = (field.strip() for field in fields if "," in field)
    return any(_DECIMAL_COMMA.fullmatch(field) and not _THOUSANDS.fullmatch(field) for field in numbers)


def converter(dtype: str, decimal_commas: bool) -> Callable[[str], object]:
    if dtype == "string":
        return str
    if dtype == "bool":
        return _boolean
    if match := _INTEGER_TYPE.fullmatch(dtype):
        bits = int(match[2])
        low = 0 if match[1] else -(2 ** (bits - 1))
        return functools.partial(_integer, decimal_commas, dtype, range(low, low + 2**bits))
    return functools.partial(_number, decimal_commas)


def _digits(decimal_commas: bool, field: str) -> str:
    """The field as Python would write the number."""
    field = field.strip()
    if (word := field.lower()) in ("true", "false"):
        return str(int(_BOOLEANS[word]))
    if ("." if decimal_commas else ",") in field and _THOUSANDS.fullmatch(field):
        raise ValueError("may have a decimal mark or a thousands separator. Write numbers as 1234.5")
    if decimal_commas:
        field = field.replace(",", ".")
    if not (_NUMBER.fullmatch(field) or _NON_FINITE.fullmatch(field)):
        raise ValueError("is not a number" if field else "is empty. Write NaN for a missing number")
    return field


def _number(decimal_commas: bool, field: str) -> float:
    number = float(field := _digits(decimal_commas, field))
    if math.isinf(number) and not _NON_FINITE.fullmatch(field):
        raise ValueError("is too big to be stored in a double")
    return 0.0 if not number and field.lstrip("-").isdigit() else number  # As in JSON, -0 has no sign.


def _integer(decimal_commas: bool, dtype: str, allowed: range, field: str) -> int:
    number = Decimal(_digits(decimal_commas, field))
    if number != number.to_integral_value():
        raise ValueError(f"is not a whole number, which {dtype} needs")
    if not allowed.start <= number < allowed.stop:
        raise ValueError(f"is outside the range of {dtype}")
    return int(number)


def _boolean(field: str) -> bool:
    if (value := _BOOLEANS.get(field.strip().lower())) is None:
        raise ValueError("is not true, false, 1 or 0")
    return value
