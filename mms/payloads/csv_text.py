"""CSV, typed and shaped by the signature."""

import contextlib
import dataclasses
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from mms.core.errors import BadRequest
from mms.core.signature import Batch, Signature, TensorSpec
from mms.payloads import csv_fields
from mms.payloads.call import Call, Target
from mms.payloads.csv_fields import is_name
from mms.payloads.csv_rows import Row, Rows
from mms.payloads.instances import from_blocks, in_blocks, tensor_signature
from mms.payloads.media import TSV, MediaType
from mms.payloads.shapes import mismatch
from mms.payloads.text import to_text

_SPLIT_DECIMAL = re.compile(r"[+-]?[0-9]+,[0-9]+")
# A first row that starts so is neither names nor pandas' default header.
_DATA_START = re.compile(r"(?!0[\s,;|]+1(?![0-9.]))-?[0-9]")


class _Data(NamedTuple):
    """The rows after the header."""

    rows: Rows
    header: Row | None
    size: int

    def read(self) -> Iterator[Row]:
        return islice(self.rows, bool(self.header), None)


def decode(body: bytes, media: MediaType, target: Target) -> Call:
    delimiter = "\t" if media.name == TSV else None
    text = to_text(body, media)
    declared = media.parameters.get("header", "").lower()  # RFC 4180 defines this parameter.
    if (signature := tensor_signature(target)) and signature.columns is not None:
        return _read_table(Rows(text, delimiter, target.takes_one_string()), declared, signature, target)
    target = _with_optional_inputs(target, text, delimiter)
    if _names_its_columns(target, text, delimiter, declared):
        target = dataclasses.replace(target, is_by_name=True)
    rows = Rows(text, delimiter, free_text=target.takes_one_string())
    if signature and not target.takes_one_string():
        with contextlib.suppress(BadRequest):  # The general reader decides which fault to report.
            if call := _read_numbers(rows, declared, target):
                return call
    count, uneven = _count_rows(rows)
    header = _find_header(rows, declared, target)
    if uneven:
        first = rows.head[0]
        raise BadRequest(
            f"CSV line {uneven.line} has {len(uneven.fields)} fields, "
            f"but line {first.line} has {len(first.fields)}"
        )
    data = _Data(rows, header, count - bool(header))
    spec = target.only_input()
    instances = _plain_instances(data, spec, target) if spec else _named_instances(data, target)
    return from_blocks(in_blocks(instances, len(rows.head[0].fields)), target)


def _read_table(rows: Rows, declared: str, signature: Signature, target: Target) -> Batch:
    from mms.payloads import csv_table
    from mms.tensors import tables

    has_text = any(each.dtype == "string" for each in signature.inputs.values())
    if not declared and csv_table.has_numbered_header(rows, signature.columns or ()):
        declared = "present"
    if not has_text and declared != "present" and _DATA_START.match(rows.text):
        with contextlib.suppress(BadRequest):
            if (call := _read_numbers(rows, declared, target)) and not mismatch(
                {name: each.shape for name, each in call.tensors.items()}, signature
            ):
                return call
    table = csv_table.read(rows, declared, signature.columns or (), has_text)
    return Batch(tables.to_tensors(table, signature), by_rows=True)


def _with_optional_inputs(target: Target, text: str, delimiter: str | None) -> Target:
    """The target, with the optional inputs that the first row names."""
    if target.verb != "predict" or not target.signature().optional:
        return target
    with contextlib.suppress(BadRequest, IndexError):
        header = Rows(text, delimiter, free_text=False).head[0]
        signature = target.signature().including(_input_names(header, target))
        return dataclasses.replace(target, signature=lambda: signature)
    return target


def _names_its_columns(target: Target, text: str, delimiter: str | None, declared: str) -> bool:
    """Whether a header gives a lone input's name to all the columns that it takes, and has others too."""
    if declared == "absent" or _DATA_START.match(text) or not (spec := target.only_input()):
        return False
    if not spec.shape or len(spec.shape) > 2 or (spec.dtype == "string" and declared != "present"):
        return False
    width = spec.shape[1] if _rows_are_lists(spec) else 1
    with contextlib.suppress(BadRequest, IndexError):
        names = _input_names(Rows(text, delimiter, free_text=False).head[0], target)
        return sum(name in target.signature().inputs for name in names) == width < len(names)
    return False


def _input_names(header: Row, target: Target) -> list[str]:
    """Each column's name, in the letter case of an input that no other column matches exactly."""
    names = [field.strip() for field in header.fields]
    if target.verb != "predict":
        return names
    known = [*target.signature().inputs, *target.signature().optional]
    wanted = Counter(each.casefold() for each in known)
    spelled = {each.casefold(): each for each in known if each not in names and wanted[each.casefold()] == 1}
    return [spelled.get(name.casefold(), name) for name in names]


def _read_numbers(rows: Rows, declared: str, target: Target) -> Batch | None:
    """The quick reader's tensors, in the shapes that the general reader gives."""
    from mms.payloads import csv_numbers

    spec, inputs = target.only_input(), target.signature().inputs
    # Splitting a long first row into fields would take longer than reading its numbers.
    is_data = spec and declared != "present" and _DATA_START.match(rows.text)
    header = None if is_data else _find_header(rows, declared, target)
    start = rows.offset(rows.head[1]) if header else 0
    if spec:
        columns = {name: list(range(len(header.fields) if header else 0)) for name in inputs}
    else:
        assert header
        columns = _columns(header, target)
        if columns.keys() != inputs.keys():
            return None
    groups = [(inputs[name].dtype, columns[name]) for name in inputs]
    matrices = csv_numbers.read(rows.text, start, rows.delimiter, groups)
    if matrices is None:
        return None
    tensors = {}
    for (name, each), matrix in zip(inputs.items(), matrices, strict=True):
        count, width = matrix.shape
        if spec and (_is_wrong_width(width, spec) or _may_be_split_decimals(count, width, spec)):
            return None
        is_flat = _is_flat(count, width, spec) if spec else width == 1 and not _rows_are_lists(each)
        tensors[name] = matrix.ravel() if is_flat else matrix
    return Batch(tensors, by_rows=True)


def _count_rows(rows: Rows) -> tuple[int, Row | None]:
    """The number of rows, and the first row whose width is not that of the rows before it."""
    count, width, uneven = 0, 0, None
    for row in rows:
        if not count:
            width = len(row.fields)
        elif len(row.fields) != width:
            uneven = uneven or row
        count += 1
    return count, uneven


def _find_header(rows: Rows, declared: str, target: Target) -> Row | None:
    if not rows.head:
        raise BadRequest("The CSV has no rows.")
    spec = target.only_input()
    if spec and declared != "present" and (declared == "absent" or not _has_header(rows, spec, target)):
        return None
    header = rows.head[0]
    _check_header(header, target)
    if len(rows.head) == 1:
        raise BadRequest(f"CSV line {header.line}: {header.fields!r:.80} is a header with no rows after it")
    return header


def _has_header(rows: Rows, spec: TensorSpec, target: Target) -> bool:
    line, fields = rows.head[0]
    if len(rows.head) == 1:
        return False
    is_text = spec.dtype == "string"
    if fields == list(target.signature().inputs) if is_text else _may_be_column_numbers(rows):
        raise BadRequest(
            f"CSV line {line}: {','.join(fields)!r:.80} may be a header or data. "
            "Add '; header=present' or '; header=absent' to the Content-Type."
        )
    return not is_text and all(map(is_name, fields if fields[0] else fields[1:]))


def _may_be_column_numbers(rows: Rows) -> bool:
    """Whether the first row is pandas' default header, above numbers that are written differently."""
    first = rows.head[0].fields
    if len(first) < 2 or any(field != str(index) for index, field in enumerate(first)):
        return False
    if not (rows.may_hold(".") or rows.may_hold(",")):
        return False
    return any("." in field or "," in field for row in rows for field in row.fields)


def _check_header(header: Row, target: Target) -> None:
    names, is_by_name = _input_names(header, target), target.verb == "predict" and not target.only_input()
    if is_by_name:
        inputs = target.signature().inputs.keys()
        if inputs <= set(names) and target.signature().ignores(set(names) - inputs):
            return
        fault = f"the model needs a header row that names its inputs {sorted(inputs)}, but got {names!r:.200}"
    elif "" in names:
        fault = f"column {names.index('') + 1} has no name. If it is an index, save the file without it"
    elif target.only_input() or all(map(is_name, names)):
        return
    else:
        fault = f"{target.verb} needs a header row that names the features, but got {names!r:.200}"
    raise BadRequest(f"CSV line {header.line}: {fault}")


def _plain_instances(data: _Data, spec: TensorSpec, target: Target) -> Iterator[object]:
    first = data.rows.head[bool(data.header)]
    width = len(first.fields)
    if _is_wrong_width(width, spec):
        shapes = dict.fromkeys(target.signature().inputs, (data.size, width))
        raise BadRequest(f"CSV line {first.line}: {mismatch(shapes, target.signature())}")
    if _may_be_split_decimals(data.size, width, spec) and all(
        _SPLIT_DECIMAL.fullmatch(",".join(row.fields)) for row in data.read()
    ):
        raise BadRequest(
            f"CSV line {first.line}: the model takes one column, and {','.join(first.fields)!r:.80} "
            "may be two numbers or one with a decimal comma. Use decimal points."
        )
    flat = _is_flat(data.size, width, spec)
    for values in _convert(data, [spec.dtype] * width):
        yield from values if flat else [values]


def _is_wrong_width(width: int, spec: TensorSpec) -> bool:
    return spec.shape is not None and len(spec.shape) == 2 and spec.shape[1] not in (-1, 1, width)


def _may_be_split_decimals(count: int, width: int, spec: TensorSpec) -> bool:
    is_column = spec.shape is not None and spec.shape[1:] in ((), (1,))
    return is_column and count > 1 and width == 2 and spec.dtype.startswith("float")


def _is_flat(count: int, width: int, spec: TensorSpec) -> bool:
    is_vector = spec.shape is not None and len(spec.shape) == 1
    return (is_vector and count == 1) or (width == 1 and not _rows_are_lists(spec))


def _columns(header: Row, target: Target) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for index, name in enumerate(_input_names(header, target)):
        columns.setdefault(name, []).append(index)
    return columns


def _named_instances(data: _Data, target: Target) -> Iterator[object]:
    """Columns that share a name make a list, and those that name no input are left out."""
    assert data.header
    columns = _columns(data.header, target)
    specs = target.signature().inputs if target.verb == "predict" else _feature_specs(data, columns)
    columns = {name: indexes for name, indexes in columns.items() if name in specs}
    lists = {name for name, indexes in columns.items() if len(indexes) > 1 or _rows_are_lists(specs[name])}
    names = _input_names(data.header, target)
    for values in _convert(data, [specs[name].dtype if name in specs else "string" for name in names]):
        yield {
            name: [values[index] for index in indexes] if name in lists else values[indexes[0]]
            for name, indexes in columns.items()
        }


def _feature_specs(data: _Data, columns: dict[str, list[int]]) -> dict[str, TensorSpec]:
    """A signature does not give the types of its features, so the text does, as in JSON."""
    dtypes = dict.fromkeys(columns, "int64")
    names = [(name, index) for name, indexes in columns.items() for index in indexes]
    for _, fields in data.read():
        for name, index in names:
            if dtypes[name] == "string" or not csv_fields.is_number(fields[index]):
                dtypes[name] = "string"
            elif not fields[index].strip("+- ").isdigit():
                dtypes[name] = "float32"
    return {name: TensorSpec(dtype, None) for name, dtype in dtypes.items()}


def _rows_are_lists(spec: TensorSpec) -> bool:
    return len(spec.shape or ()) > 1


def _convert(data: _Data, dtypes: list[str]) -> Iterator[list[object]]:
    commas = (
        set(dtypes) != {"string"}
        and data.rows.may_hold(",")
        and csv_fields.has_decimal_commas(
            field
            for row in data.read()
            for field, dtype in zip(row.fields, dtypes, strict=True)
            if dtype != "string"
        )
    )
    by_dtype = {dtype: csv_fields.converter(dtype, commas) for dtype in set(dtypes)}
    converters = [by_dtype[dtype] for dtype in dtypes]
    for line, fields in data.read():
        values: list[object] = []
        try:
            for convert, field in zip(converters, fields, strict=True):
                values.append(convert(field))
        except ValueError as error:
            column = len(values)
            raise BadRequest(
                f"CSV line {line}, column {column + 1}: {fields[column]!r:.80} {error}"
            ) from None
        yield values
