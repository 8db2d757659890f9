"""The `[[traffic]]` tables of collectives."""

from importlib import import_module
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from experiments.scenario.entries import Context, Estimate, Workload
from experiments.scenario.fidelity import needs_packets
from experiments.scenario.registry import Choice
from experiments.scenario.schema import Config
from experiments.scenario.topologies.base import Extent
from experiments.support.errors import InputError
from experiments.support.user_code import split_reference
from experiments.workloads.collectives.algorithm import PATTERNS, Algorithm
from experiments.workloads.collectives.algorithms import AsNccl
from experiments.workloads.collectives.choosing import (
    algorithm_class,
    algorithms_for,
    choose_algorithm,
)
from experiments.workloads.collectives.estimate import Division, collective_estimate
from experiments.workloads.collectives.nccl.checks import check_rails, check_variables
from experiments.workloads.traffic import Traffic
from fabric.cluster.cluster import Cluster
from fabric.settings.fields import (
    AUTO,
    Count,
    CountOrAuto,
    PositiveSizeOrAuto,
    Size,
    TableWithPlugins,
    flag_or_auto,
    written,
)
from fabric.settings.nccl import MAX_CHANNELS
from fabric.settings.settings import Settings
from protocols.reduction.data_types import ELEMENT_BYTES, NARROW_FLOATS, DataType, Operation
from protocols.transport import Endpoint
from topologies.routing.trees import aggregation_trees

MAX_TENSOR_BYTES = 2**40
MAX_AUTO_TENSOR_BYTES = 256 * 2**20  # over all ranks
_TENSOR_COPIES = 3  # that a run keeps in memory
_CHECK_BYTES = 48  # for each element of a reduction, whose check works in float64
_ROW_BYTES = 1300  # of collectives.csv, once the report has read it


def _keeping_auto(value: object) -> object:
    return AUTO if flag_or_auto(value) is None else value


class Collective(Workload, TableWithPlugins):
    algorithm: str
    ranks: Annotated[list[str], Field(min_length=2)] | None = None
    """The hosts that take part, in the order of the ring. By default every GPU does."""
    size: Size | None = None
    """The size of the data, as the table above defines it. A barrier has no size."""
    dtype: DataType | None = None
    """The number format: `float32` (the default), `float64`, `float16`, `bfloat16`, `float8_e4m3`, `float8_e5m2`,
    `int32` or `int8`."""
    op: Operation = "sum"
    """How elements are combined: `sum`, `min`, `max` or, for floats only, `avg`."""
    root: str | None = None
    """The rank that sends a `broadcast`, or that receives the result of a `reduce`. The default is the first rank."""
    iterations: Count = 1
    """How many times the collective runs, one after another."""
    tensors: Annotated[bool | Literal["auto"], PlainValidator(_keeping_auto)] = AUTO
    """Whether the packets carry real numbers. With `auto` they do if all ranks together have at most 256 MiB. The
    timing is the same either way."""
    input: str | None = None
    """A NumPy `.npy` file of shape (ranks, elements) with the tensors, in place of `size` and `dtype`. Such a file
    cannot hold bfloat16 or 8-bit floats, so give one of those as `dtype` to convert it."""
    channels: CountOrAuto = written("auto")
    """The number of parts of the tensor that have their own queue pairs. `auto` is 1, but a ring over several servers
    gets one for each GPU of a server. Under `nccl`, its tuner chooses this and `slice`."""
    slice: PositiveSizeOrAuto = written("auto")
    """How much a rank receives before it passes that data on. `auto` is 16 KiB, or `server.transfer` where there is
    NVLink."""
    local_algorithm: Literal["auto", "ring", "nvls"] = "auto"
    """For `hierarchical`, the algorithm within a server: `nvls` or `ring`. `auto` is `nvls` if the NVSwitch can
    reduce."""
    network_algorithm: Literal["ring", "tree", "halving-doubling"] = "ring"
    """For `hierarchical`, the algorithm between servers: `ring`, `halving-doubling` or, for an all-reduce, `tree`."""
    parameter_servers: Annotated[list[str], Field(min_length=1)] | None = None
    """For `parameter-server`, the hosts that divide the tensor among them. They need not be ranks. The default is the
    first rank."""
    slots: CountOrAuto = written("auto")
    """For `sharp`, how many fragments a switch can work on at once. `auto` is twice the number that fills the idle
    path."""
    on_failure: Literal["rebuild", "ring"] = "rebuild"
    """For `sharp`, what happens when [a failure](clusters.md#failures) breaks a tree. `"rebuild"` builds new trees, and
    `"ring"` goes on as a ring."""

    host_keys: ClassVar[tuple[str, ...]] = ("ranks", "parameter_servers", "root")
    file_keys: ClassVar[tuple[str, ...]] = ("input",)
    _choice: Choice | None = None  # these two are set by `check`
    _tensors: Any = None

    @model_validator(mode="before")
    @classmethod
    def _default_algorithm(cls, table: Any) -> Any:
        return {"algorithm": PATTERNS[table["kind"]].default_algorithm} | table

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        pattern, algorithm, known = PATTERNS[self.kind], self.algorithm.lower(), algorithms_for(self.kind)
        if algorithm not in known and not split_reference(self.algorithm):
            raise ValueError(f"algorithm: {self.kind} takes {', '.join(known)}, not {self.algorithm!r}")
        if self.root is not None and not pattern.is_rooted:
            raise ValueError(f"root: {self.kind} has none; only broadcast and reduce do")
        if (algorithm, self.network_algorithm) == ("hierarchical", "tree") and pattern.is_scattered:
            raise ValueError(f"network_algorithm: {self.kind} takes ring or halving-doubling, not tree")
        return self

    @model_validator(mode="after")
    def _one_source_of_data(self) -> Self:
        if self.kind == "barrier":
            if self.size is not None or self.input is not None:
                raise ValueError("a barrier has no data; remove `size` and `input`")
        elif self.input is not None:
            if self.size is not None or self.dtype not in (None, *NARROW_FLOATS):
                raise ValueError("`input` takes the place of `size` and `dtype`; remove one or the other")
            if self.tensors is False:
                raise ValueError("`input` needs its tensors carried; remove `tensors = false`")
        elif self.size is None:
            raise ValueError("needs `size`, or `input` with a .npy file")
        elif self.size > MAX_TENSOR_BYTES:
            raise ValueError("size: the most is 1TiB")
        elif self.size % (element := ELEMENT_BYTES[self.dtype or "float32"]):
            raise ValueError(
                f"a size of {self.size} B is not a whole number of {element}-byte elements; "
                f"the next one up is {self.size + -self.size % element}"
            )
        return self

    def check(self, context: Context) -> Self:
        key, ranks = f"traffic.{self.name}", self.ranks or context.layout.gpus
        dtype: str = self.dtype or "float32"
        if context.fidelity == "flow" and self.enabled and (self.input is not None or self.tensors is True):
            raise needs_packets(
                f"{key}.{'input' if self.input else 'tensors'}", "real tensors", "it moves only lengths"
            )
        tensors = None
        if self.input is not None:
            from experiments.workloads.collectives.tensors import read_tensors  # NumPy is slow to import

            tensors = read_tensors(f"{key}.input", context.files.find(f"{key}.input", self.input), len(ranks))
            dtype = self.dtype or tensors.dtype.name
            if self.kind in ("reduce-scatter", "all-to-all") and tensors.shape[1] % len(ranks):
                raise InputError(
                    f"{key}.input: {tensors.shape[1]} elements do not divide among {len(ranks)} ranks, so the results "
                    "would not fit one array; pad the rows"
                )
        if self.op == "avg" and dtype.startswith("int"):
            raise InputError(f'{key}.op: "avg" needs a float type, and the data is {dtype}; use "sum" or a float dtype')
        if self.root is not None and self.root not in ranks:
            raise InputError(f"{key}.root: {self.root} is not among the ranks")
        choice = choose_algorithm(f"{key}.algorithm", self.algorithm, self.kind, self, context)
        layout = context.layout
        if choice.cls.runs_in_switches and layout.back_to_back and not aggregation_trees(layout, ranks, 0):
            raise InputError(f"{key}.algorithm: {self.algorithm} needs a switch, and its ranks are linked back to back")
        settings = context.settings
        if choice.cls.runs_in_switches and (without := set(ranks) & settings.borrowed_nics(layout).keys()):
            raise InputError(
                f"{key}.algorithm: {self.algorithm} needs a NIC for each rank, and {min(without)} has none; "
                'use "nccl" with nccl.collnet_enable = true'
            )
        domains = [set(gpus) for gpus in settings.nvlink_domains(context.layout).values()]
        try:
            choice.cls(choice.params, self).check_servers(settings.server.reduction, domains, set(ranks))
        except ValueError as error:
            raise InputError(f"{key}.algorithm: {error}") from None
        if choice.cls is AsNccl and self.enabled:
            check_rails(context)
            context.warnings += check_variables(key, self.kind, ranks, settings, layout)
        if self.enabled and (self.channels or 0) > MAX_CHANNELS and tensors is None:
            context.warnings.append(
                f"{key}.channels: each of the {self.channels:,} has its own queue pairs at every rank, for "
                f"{(self.size or 0) // (self.channels or 1):,} B of the tensor; NCCL uses at most {MAX_CHANNELS}"
            )
        checked = choice.filled(self, "algorithm").model_copy(
            update={"ranks": ranks, "dtype": self.dtype if self.input else dtype}
        )
        checked._choice, checked._tensors = choice, tensors
        return checked

    def estimate(self, config: Config, extent: Extent) -> Estimate:
        ranks, size = len(self.ranks or ()) or extent.hosts, self.size or 0
        cls: type[Algorithm] = self._choice.cls if self._choice else algorithm_class(self.algorithm)
        size = size if self._tensors is None else self._tensors[0].nbytes
        division = Division(self.channels, self.slice, len(self.parameter_servers or ()) or 1)
        one = collective_estimate(self.kind, cls, ranks, min(ranks, config.gpus_per_server), size, config, division)
        is_small = self.tensors == AUTO and ranks * size <= MAX_AUTO_TENSOR_BYTES and config.fidelity == "packet"
        of_check = _CHECK_BYTES / ELEMENT_BYTES[self.dtype or "float32"] * PATTERNS[self.kind].reduces
        tensors = (_TENSOR_COPIES * ranks + of_check) * size if is_small or self.tensors is True or self.input else 0
        # For its ideal time, a small one is built once more.
        hops = one.packets * (4 if extent.switches == 1 else 8)  # with the ACKs
        builds = 2 if config.fidelity == "packet" and hops <= config.limits.ideal_hops else 1
        return one._replace(
            connections=builds * one.connections, other_bytes=builds * one.other_bytes + tensors, row_bytes=_ROW_BYTES
        ).repeated(self.iterations)

    def uses_nvlink(self) -> bool:
        return self._choice is not None and not self._choice.cls.runs_in_switches

    def uses_nccl(self, settings: Settings) -> bool:
        return self._choice is not None and self._choice.cls is AsNccl

    def picks_links(self) -> bool:
        return self._choice is not None and self._choice.cls.runs_in_switches

    def transport_in_place_of(self, transport: type[Endpoint]) -> str | None:
        return "rc" if transport.is_lossy and self.picks_links() else None  # switches reduce over RC

    def preload(self, config: Config) -> None:
        from protocols.reduction.arithmetic import numpy_type

        import_module("experiments.workloads.collectives.traffic")
        if self.tensors and config.fidelity == "packet":
            import_module("numpy.random")
            numpy_type(self.dtype or "float32")

    def install(self, cluster: Cluster, config: Config) -> Traffic:
        from experiments.workloads.collectives.traffic import CollectiveTraffic  # NumPy is slow to import

        assert self._choice is not None
        return CollectiveTraffic(self, cluster, self._choice, self._tensors)
