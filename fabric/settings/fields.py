"""The types of a scenario's values, and the base class of its tables."""

from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer, PlainValidator, model_validator

from protocols.link.credits import BLOCK_BYTES, MAX_BLOCKS
from protocols.units import RATE, SECOND, SIZE, TIME, Dimension

AUTO: Literal["auto"] = "auto"


def _quantity(dimension: Dimension, least: int = 0, most: int | None = None, auto: bool = False) -> PlainValidator:
    def parse(value: object) -> int | None:
        if auto and _lower(value) == AUTO:
            return None
        amount = dimension.parse(value)
        if amount < least:
            raise ValueError(f"{value!r} is too small; the least is {dimension.format(least)}")
        if most is not None and amount > most:
            raise ValueError(f"{value!r} is too large; the most is {dimension.format(most)}")
        return amount

    return PlainValidator(parse)


def _written_as(dimension: Dimension) -> PlainSerializer:
    return PlainSerializer(lambda amount: AUTO if amount is None else dimension.format(amount))


def _count_or_auto(value: object) -> int | None:
    if _lower(value) == AUTO:
        return None
    if type(value) is not int or not 1 <= value <= 65_536:
        raise ValueError(f'must be "auto" or a whole number from 1 to 65536, not {value!r}')
    return value


def flag_or_auto(value: object) -> bool | None:
    if _lower(value) != AUTO and not isinstance(value, bool):
        raise ValueError(f'must be true, false or "auto", not {value!r}')
    return value if isinstance(value, bool) else None


def _alpha_or_auto(value: object) -> float | None:
    if _lower(value) == AUTO:
        return None
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value <= 1e18:
        raise ValueError(f'must be "auto" or a number above zero, not {value!r}')
    return float(value)


def _or_auto(value: object) -> object:
    return AUTO if value is None else value


def _file_or_rows(value: object) -> object:
    if not (isinstance(value, str) or (isinstance(value, list) and all(isinstance(row, list) for row in value))):
        raise ValueError(f"must be the name of a CSV file, or a list of rows that are lists, not {value!r:.80}")
    return value


def _dscp_map(value: object) -> object:
    if not isinstance(value, dict):
        raise ValueError(f"must be a table such as {{ 26 = 3, others = 0 }}, not {value!r:.80}")
    for key, priority in value.items():
        if key not in ("others", *map(str, range(64))):
            raise ValueError(f'its keys are DSCPs from 0 to 63 and "others", not {key!r}')
        if type(priority) is not int or not 0 <= priority <= 7:
            raise ValueError(f"{key} needs a priority from 0 to 7, not {priority!r}")
    return value


DscpMap = Annotated[dict[str, int], PlainValidator(_dscp_map), PlainSerializer(lambda value: value)]
FileOrRows = Annotated[str | list[list[Any]], PlainValidator(_file_or_rows), PlainSerializer(lambda value: value)]
Size = Annotated[int, _quantity(SIZE, least=1), _written_as(SIZE)]
SizeOrAuto = Annotated[int | None, _quantity(SIZE, auto=True), _written_as(SIZE)]
PositiveSizeOrAuto = Annotated[int | None, _quantity(SIZE, least=1, auto=True), _written_as(SIZE)]
PayloadSize = Annotated[int, _quantity(SIZE, least=64, most=9000)]
TransferSize = Annotated[int, _quantity(SIZE, least=64, most=256 * 1024), _written_as(SIZE)]
BufferSize = Annotated[int, _quantity(SIZE, least=4096, most=2**30), _written_as(SIZE)]
LaneBuffer = Annotated[int, _quantity(SIZE, least=64, most=MAX_BLOCKS * BLOCK_BYTES), _written_as(SIZE)]
StripeSize = Annotated[int, _quantity(SIZE, least=4096, most=2**30), _written_as(SIZE)]
Bytes = Annotated[int, _quantity(SIZE), _written_as(SIZE)]
HeaderBytes = Annotated[int, _quantity(SIZE, most=1000)]
PositiveHeaderBytes = Annotated[int, _quantity(SIZE, least=1, most=1000)]
HeaderBytesOrAuto = Annotated[
    int | None, _quantity(SIZE, least=1, most=1000, auto=True), PlainSerializer(lambda size: size or AUTO)
]
TimeOrAuto = Annotated[int | None, _quantity(TIME, least=1, auto=True), _written_as(TIME)]
Rate = Annotated[int, _quantity(RATE, least=1000), _written_as(RATE)]
Time = Annotated[int, _quantity(TIME), _written_as(TIME)]
PositiveTime = Annotated[int, _quantity(TIME, least=1), _written_as(TIME)]
Delay = Annotated[int, _quantity(TIME, most=SECOND), _written_as(TIME)]
Count = Annotated[int, Field(ge=1, le=10**9)]
CountOrAuto = Annotated[int | None, PlainValidator(_count_or_auto), PlainSerializer(lambda count: count or AUTO)]
Alpha = Annotated[float, Field(gt=0, le=1e18)]  # of a dynamic threshold
AlphaOrAuto = Annotated[float | None, PlainValidator(_alpha_or_auto), PlainSerializer(_or_auto)]
FlagOrAuto = Annotated[bool | None, PlainValidator(flag_or_auto), PlainSerializer(_or_auto)]
Probability = Annotated[float, Field(ge=0, le=1)]


class UnknownKeyError(ValueError):
    def __init__(self, key: str, known: list[str]) -> None:
        self.key = key
        self.known = known


def _is_choice(annotation: Any) -> bool:
    return get_origin(annotation) is Literal or any(map(_is_choice, get_args(annotation)))


def _lower(value: object) -> object:
    if isinstance(value, list):
        return [_lower(item) for item in value]
    return value.lower() if isinstance(value, str) else value


class Table(BaseModel):
    """A table of a scenario. A field is a key, and the field's docstring is that key's meaning in the manual."""

    model_config = ConfigDict(strict=True, frozen=True, validate_default=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        """Refuses unknown keys, and lets a choice be written in any letter case."""
        if not isinstance(table, dict):
            return table
        fields = cls.model_fields
        for key, value in table.items():
            if key not in fields and not (cls.model_config.get("extra") and isinstance(value, dict)):
                raise UnknownKeyError(key, list(fields))
        return table | {key: _lower(table[key]) for key in table.keys() & fields if _is_choice(fields[key].annotation)}


class TableWithPlugins(Table):
    """A table that names plug-ins. Each plug-in's own keys are in a sub-table that is called after it."""

    model_config = ConfigDict(extra="allow")


def written(text: object) -> Any:
    """Declares a default as a user would write it. It passes through the field's validator."""
    return Field(default=text)
