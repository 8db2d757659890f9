"""Every built-in kind, by the name that a scenario uses for it. A new kind is one file and one line here."""

from functools import cache

from experiments.scenario.registry import PluginRegistry, Registry
from protocols.cc import BUILT_IN

CONTROLLERS = PluginRegistry(
    "controller",
    "protocols.cc:Controller",
    BUILT_IN
    | {
        "nscc": "protocols.uet.nscc:NSCC",
        "rccc": "protocols.uet.controllers:RCCC",
        "nscc+rccc": "protocols.uet.nscc:NsccWithCredits",
    },
)
BALANCERS = PluginRegistry(
    "balancer",
    "protocols.balancing:Balancer",
    {
        "ecmp": "protocols.balancing:Balancer",
        "flowlet": "protocols.balancing:Flowlets",
        "spray": "protocols.balancing:Spray",
        "adaptive": "fabric.switch.adaptive:Adaptive",
        "pinned": "protocols.balancing:Pinned",
    },
)
MARKERS = PluginRegistry("marker", "protocols.queueing:Marker", {"red": "protocols.queueing:RED"})
TRANSPORTS = PluginRegistry(
    "transport",
    "protocols.transport:Endpoint",
    {"rc": "protocols.rc.endpoint:ReliableConnection", "uet": "protocols.uet.endpoint:UltraEthernet"},
)

_ALGORITHMS = "experiments.workloads.collectives.algorithms"
ALGORITHMS = PluginRegistry(
    "algorithm",
    "experiments:Algorithm",
    {
        "ring": f"{_ALGORITHMS}:Ring",
        "tree": f"{_ALGORITHMS}:DoubleBinaryTree",
        "halving-doubling": f"{_ALGORITHMS}:HalvingDoubling",
        "parameter-server": f"{_ALGORITHMS}:ParameterServer",
        "hierarchical": f"{_ALGORITHMS}:Hierarchical",
        "nvls": f"{_ALGORITHMS}:Nvls",
        "sharp": f"{_ALGORITHMS}:Sharp",
        "direct": f"{_ALGORITHMS}:Direct",
        "nccl": f"{_ALGORITHMS}:AsNccl",
    },
)

_TOPOLOGIES = "experiments.scenario.topologies"
TOPOLOGIES = Registry(
    "topology",
    {
        "star": f"{_TOPOLOGIES}.built_in:Star",
        **dict.fromkeys(["leaf-spine", "dual-plane", "dual-tor"], f"{_TOPOLOGIES}.built_in:LeafSpine"),
        "rail": f"{_TOPOLOGIES}.built_in:Rail",
        "fat-tree": f"{_TOPOLOGIES}.built_in:FatTree",
        "dragonfly": f"{_TOPOLOGIES}.built_in:Dragonfly",
        "links": f"{_TOPOLOGIES}.links:Links",
        "graph": f"{_TOPOLOGIES}.graph:GraphTopology",
        "mininet": f"{_TOPOLOGIES}.mininet:MininetTopo",
    },
)
USER_TOPOLOGY = f"{_TOPOLOGIES}.user_function:UserTopology"

_WORKLOADS = "experiments.workloads"
WORKLOADS = Registry(
    "workload",
    {
        "flow": f"{_WORKLOADS}.flows.patterns:Flow",
        "incast": f"{_WORKLOADS}.flows.patterns:Incast",
        "permutation": f"{_WORKLOADS}.flows.patterns:Permutation",
        "poisson": f"{_WORKLOADS}.flows.poisson:Poisson",
        "flows": f"{_WORKLOADS}.flows.flow_list:FlowList",
        **dict.fromkeys(
            ["allreduce", "reduce-scatter", "all-gather", "all-to-all", "broadcast", "reduce", "barrier"],
            f"{_WORKLOADS}.collectives.workload:Collective",
        ),
        "training": f"{_WORKLOADS}.training.workload:Training",
        "trace": f"{_WORKLOADS}.traces.workload:TraceWorkload",
    },
)
FAULTS = Registry(
    "fault",
    {
        "loss": f"{_WORKLOADS}.faults.loss:Loss",
        **dict.fromkeys(["link-down", "link-up"], f"{_WORKLOADS}.faults.outage:LinkChange"),
        **dict.fromkeys(["switch-down", "switch-up"], f"{_WORKLOADS}.faults.outage:SwitchChange"),
        "link-degrade": f"{_WORKLOADS}.faults.degrade:Degrade",
        "link-flap": f"{_WORKLOADS}.faults.flap:Flap",
        "gpudirect-off": f"{_WORKLOADS}.faults.host_copies:GpuDirectOff",
        "slow-copy": f"{_WORKLOADS}.faults.host_copies:SlowCopy",
        "straggler": f"{_WORKLOADS}.faults.straggler:Straggler",
        "pause-storm": f"{_WORKLOADS}.faults.pause_storm:PauseStorm",
    },
)


@cache
def declared(attribute: str) -> frozenset[str]:
    """Returns all that the kinds of table list in `host_keys`, in `file_keys` or in `built_in_files`."""
    tables = [*TOPOLOGIES.values(), *WORKLOADS.values(), *FAULTS.values()]
    return frozenset(key for table in tables for key in getattr(table, attribute, ()))
