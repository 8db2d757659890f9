"""The `[[qos]]` tables: one class of service each."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from fabric.settings.fields import Alpha, Bytes, Probability, Rate, Size, Table
from protocols.classes import ServiceClass
from protocols.wire.packet import PRIORITIES


class QosTable(Table):
    priority: Annotated[int, Field(ge=0, le=7)]
    """The priority, from 0 to 7, that this table applies to."""
    weight: Annotated[float, Field(ge=0.001, le=1e6)] | None = None
    """The priority's share of the bytes of a busy port, relative to the other weights. The default is 1."""
    strict: bool | None = None
    """Whether it is served before all weighted priorities and all lower strict ones. By default only priority 6 is
    strict."""
    limit: Rate | None = None
    """The highest rate at which it may send at each port of a switch or a NIC."""
    ecn: bool | None = None
    """Set this to false to stop switches from marking its packets."""
    kmin: Bytes | None = None
    """Its own thresholds for marking. At every port they replace those of `[ecn]` and `[[port]]`."""
    kmax: Bytes | None = None
    pmax: Probability | None = None
    alpha: Alpha | None = None
    """Its own dynamic threshold. This replaces `pfc.alpha` if the priority is lossless, and `switch.lossy_alpha` if it
    is lossy."""
    xoff: Size | None = None
    """For a lossless priority, a fixed threshold that replaces `pfc.xoff`."""
    queue_limit: Size | None = None
    """For a lossy priority, a limit that replaces `switch.queue_limit`."""

    @model_validator(mode="after")
    def _weighted_or_strict(self) -> Self:
        if self.strict and self.weight is not None:
            raise ValueError("a strict priority has no weight; remove one of the two keys")
        if self.alpha is not None and self.xoff is not None:
            raise ValueError("xoff is a static threshold, and alpha a dynamic one; remove one of the two keys")
        return self

    @property
    def schedules(self) -> bool:
        return (self.weight, self.strict, self.limit) != (None, None, None)


def service_classes(tables: list[QosTable], usually_strict: set[int]) -> list[ServiceClass]:
    """Returns how each of the eight priorities is scheduled."""
    classes = [ServiceClass(1.0, priority in usually_strict, None) for priority in range(PRIORITIES)]
    for each in tables:
        by_default = each.priority in usually_strict and each.weight is None
        is_strict = by_default if each.strict is None else each.strict
        classes[each.priority] = ServiceClass(each.weight or 1.0, is_strict, each.limit)
    return classes
