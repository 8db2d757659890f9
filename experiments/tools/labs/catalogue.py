"""The labs, each with its variants and its questions. The handouts are in docs/labs."""

from typing import TYPE_CHECKING

from experiments.support.errors import InputError, suggest
from experiments.tools.labs.lab import Lab, Question
from experiments.tools.labs.measures import (
    collective_us,
    completion_times_us,
    count,
    end_us,
    mean_fct_us,
    mean_queue_kb,
    median_of,
    peak_queue_kb,
    step_ms,
)

if TYPE_CHECKING:
    from experiments.tools.labs.runs import Runs

CONTROLLER_LAB = "lab05-controller"
STARTER = "lab05_starter.py"


def _last_frame_bytes(runs: "Runs") -> float:
    """Returns the length of the first WRITE's last frame, as a capture shows it: without the four bytes of FCS."""
    from protocols.wire.opcodes import LAST, WRITE

    settings = runs.plan().settings
    size = next(flow["size_bytes"] for flow in runs.result().flows if flow["traffic"] == "hello")
    return settings.frame_bytes(WRITE + LAST, (size - 1) % settings.nic.mtu + 1) - 4


def _score(runs: "Runs", controller: str) -> float:
    from experiments.scenario.built_in.lab05_scoreboard import judge

    return judge(runs.result(controller)).score


WIRE = Lab(
    "lab01-wire",
    lambda draw: {
        "size = 2501": f"size = {1024 * draw(2, 7, 1) + 4 * draw(10, 250, 1) + draw(1, 3, 1)}",
        'delay = "1us"': f'delay = "{draw(600, 1600, 10)}ns"',
        '"200kB"': f'"{draw(150, 400, 1)}kB"',
    },
    [
        Question("last_frame", "How long is the last frame of the first WRITE, as the capture shows it?", "bytes",
                 _last_frame_bytes, tolerance=0),
        Question("hello_fct", "What is the completion time of the first WRITE?", "ns",
                 lambda runs: 1e3 * mean_fct_us(runs.result(), "hello"), tolerance=0.002),
        Question("burst_fct", "What is the mean completion time of the two flows named burst?", "us",
                 lambda runs: mean_fct_us(runs.result(), "burst")),
        Question("marks", "How many packets reach h2 with a congestion mark?", "",
                 lambda runs: count(runs.result(), "ecn_marks"), tolerance=0),
        Question("peak_queue", "What is the most that the queue to h2 holds?", "kB",
                 lambda runs: peak_queue_kb(runs.result())),
    ],
)  # fmt: skip

INCAST = Lab(
    "lab02-incast",
    # With larger flows, a sender in the lossy case can run out of retries.
    lambda draw: {'"10MB"': f'"{draw(5, 10, 0.02)}MB"', '"2MB"': f'"{draw(1500, 3000, 10)}kB"'},
    [
        Question("pfc_end", "In the case PFC, when does the last flow end?", "us",
                 lambda runs: end_us(runs.result("PFC"))),
        Question("pfc_wait", "In the case PFC, how long does the longest queue take to drain at 100 Gb/s?", "us",
                 lambda runs: peak_queue_kb(runs.result("PFC")) * 8 / 100, tolerance=0.02),
        Question("lossy_retransmits", "In the case lossy, how many packets are sent again?", "",
                 lambda runs: count(runs.result("lossy"), "retransmits")),
        Question("dcqcn_pauses", "In the case DCQCN, how many pauses does the switch send?", "",
                 lambda runs: count(runs.result("DCQCN"), "pfc_pauses")),
        Question("per_qp_fct", "In the case DCQCN per QP, what is the mean completion time?", "us",
                 lambda runs: mean_fct_us(runs.result("DCQCN per QP"))),
    ],
)  # fmt: skip

VICTIM = Lab(
    "lab03-victim",
    lambda draw: {
        'receiver = "h5"\nsize = "20MB"': f'receiver = "h5"\nsize = "{draw(20, 40, 0.1)}MB"',
        'dst = "h5"\nsize = "20MB"': f'dst = "h5"\nsize = "{draw(20, 40, 0.1)}MB"',
        '"3MB"': f'"{draw(2, 4, 0.01)}MB"',
        '"400kB"': f'"{draw(250, 450, 5)}kB"',
    },
    [
        Question("victim_pfc", "In the case PFC, what is the completion time of the flow named victim?", "us",
                 lambda runs: mean_fct_us(runs.result("PFC"), "victim")),
        Question("victim_dcqcn", "What is it in the case DCQCN?", "us",
                 lambda runs: mean_fct_us(runs.result("DCQCN"), "victim")),
        Question("near_pfc", "In the case PFC, what is the completion time of the flow named near?", "us",
                 lambda runs: mean_fct_us(runs.result("PFC"), "near")),
        Question("far_pfc", "In the case PFC, what is the mean completion time of the flows named far?", "us",
                 lambda runs: mean_fct_us(runs.result("PFC"), "far")),
        Question("pauses", "In the case PFC, how many pauses do the two switches send together?", "",
                 lambda runs: count(runs.result("PFC"), "pfc_pauses")),
    ],
)  # fmt: skip

DCQCN = Lab(
    "lab04-dcqcn",
    lambda draw: {
        '"40Mbps"': f'"{draw(35, 70, 1)}Mbps"',
        '"250MB"': f'"{draw(250, 320, 1)}MB"',
        '"2ms"': f'"{draw(1, 3, 0.1)}ms"',
        '"200kB"': f'"{draw(140, 300, 2)}kB"',
        '"500kB"': f'"{draw(400, 800, 5)}kB"',
    },
    [
        Question("paper_peak", "In the case paper, what is the most that the queue to h2 holds?", "kB",
                 lambda runs: peak_queue_kb(runs.result("paper"))),
        Question("paper_cnps", "In the case paper, how many CNPs does h2 send?", "",
                 lambda runs: count(runs.result("paper"), "cnps")),
        Question("paper_first", "In the case paper, what is the completion time of the flow named first?", "ms",
                 lambda runs: mean_fct_us(runs.result("paper"), "first") / 1e3, tolerance=0.005),
        Question("high_queue", "In the case high, what is the mean of the queue to h2 from 40 to 90 ms?", "kB",
                 lambda runs: mean_queue_kb(runs.result("high"), "h2", 40, 90), tolerance=0.02),
        Question("step_marks", "In the case step, how many packets does the switch mark?", "",
                 lambda runs: count(runs.result("step"), "ecn_marks")),
    ],
)  # fmt: skip

CONTROLLER = Lab(
    CONTROLLER_LAB,
    lambda draw: {
        '"20MB"': f'"{draw(20, 32, 0.1)}MB"',
        'delay = "1us"': f'delay = "{draw(700, 1600, 10)}ns"',
        '"2MB"': f'"{draw(1500, 3000, 10)}kB"',
        '"500us"': f'"{draw(200, 600, 10)}us"',
        '"1000us"': f'"{draw(700, 1100, 10)}us"',
        '"1500us"': f'"{draw(1200, 1600, 10)}us"',
    },
    [
        Question("starter_peak", "Under the starter as you got it, what is the most that the queue to h5 holds?", "kB",
                 lambda runs: peak_queue_kb(runs.result(f"{STARTER}:Mine"))),
        Question("dcqcn_long", "Under dcqcn, what is the mean completion time of the long flows?", "us",
                 lambda runs: mean_fct_us(runs.result("dcqcn"), "long")),
        Question("dctcp_score", "What score does the scoreboard give dctcp?", "",
                 lambda runs: _score(runs, "dctcp")),
        Question("swift_score", "What score does it give swift?", "",
                 lambda runs: _score(runs, "swift")),
    ],
)  # fmt: skip

ECMP = Lab(
    "lab06-ecmp",
    lambda draw: {'"2MB"': f'"{draw(1.5, 3.5, 0.01)}MB"'},
    [
        Question("ecmp_fct", "In the case ECMP, what is the mean completion time?", "us",
                 lambda runs: mean_fct_us(runs.result("ECMP"))),
        Question("ecmp_slowest", "In the case ECMP, what is the longest completion time?", "us",
                 lambda runs: max(completion_times_us(runs.result("ECMP")))),
        Question("polarized_fct", "In the case polarized, what is the mean completion time?", "us",
                 lambda runs: mean_fct_us(runs.result("polarized"))),
        Question("spray_fct", "What is it in the case spray?", "us",
                 lambda runs: mean_fct_us(runs.result("spray"))),
        Question("tor_fct", "What is it in the case dual-ToR?", "us",
                 lambda runs: mean_fct_us(runs.result("dual-ToR"))),
    ],
)  # fmt: skip

ALLREDUCE = Lab(
    "lab07-allreduce",
    lambda draw: {'"100Gbps"': f'"{draw(60, 140, 1)}Gbps"', 'delay = "1us"': f'delay = "{draw(600, 1400, 10)}ns"'},
    [
        Question("small_ring", "On the idle fabric, what is the median time of the ring at 4 KiB?", "us",
                 lambda runs: collective_us(runs.result("idle", "4KiB", "ring"))),
        Question("small_tree", "What is that of the tree?", "us",
                 lambda runs: collective_us(runs.result("idle", "4KiB", "tree"))),
        Question("large_ring", "On the idle fabric, what is the bus bandwidth of the ring at 4 MiB?", "GB/s",
                 lambda runs: median_of(runs.result("idle", "4MiB", "ring"), "busbw_GBps")),
        Question("large_sharp", "On the idle fabric, what is the median time of sharp at 4 MiB?", "us",
                 lambda runs: collective_us(runs.result("idle", "4MiB", "sharp"))),
        Question("congested_sharp", "What is it on the congested fabric?", "us",
                 lambda runs: collective_us(runs.result("congested", "4MiB", "sharp"))),
    ],
)  # fmt: skip

FAILURES = Lab(
    "lab08-failures",
    lambda draw: {
        '"5MB"': f'"{draw(4, 8, 0.05)}MB"',
        'until = "5ms"': f'until = "{draw(3.5, 6, 0.01)}ms"',
        'detection = "1ms"': f'detection = "{draw(500, 950, 10)}us"',
        '"100us"': f'"{draw(60, 300, 2)}us"',
    },
    [
        Question("healthy_b", "In the case healthy, what is the completion time of flow b?", "us",
                 lambda runs: mean_fct_us(runs.result("healthy"), "b")),
        Question("down_drops", "In the case link down, how many frames are dropped?", "",
                 lambda runs: count(runs.result("link down"), "drops")),
        Question("storm_b", "In the case storm, what is the completion time of flow b?", "us",
                 lambda runs: mean_fct_us(runs.result("storm"), "b"), tolerance=0.005),
        Question("watchdog_b", "What is it in the case storm, watchdog?", "us",
                 lambda runs: mean_fct_us(runs.result("storm, watchdog"), "b"), tolerance=0.005),
        Question("watchdog_drops", "In that case, how many frames are dropped?", "",
                 lambda runs: count(runs.result("storm, watchdog"), "drops")),
    ],
)  # fmt: skip

INFINIBAND = Lab(
    "lab09-infiniband",
    lambda draw: {'"4MiB"': f'"{draw(3072, 8192, 64)}KiB"', '"200Gbps"': f'"{draw(120, 240, 5)}Gbps"'},
    [
        Question("ecmp_ring", "In the case RoCEv2, how long does the ring take?", "us",
                 lambda runs: collective_us(runs.result("RoCEv2", "ring"))),
        Question("pinned_ring", "How long does it take in the case RoCEv2, pinned?", "us",
                 lambda runs: collective_us(runs.result("RoCEv2, pinned", "ring")), tolerance=0.005),
        Question("infiniband_ring", "How long does it take in the case InfiniBand?", "us",
                 lambda runs: collective_us(runs.result("InfiniBand", "ring")), tolerance=0.005),
        Question("infiniband_sharp", "In the case InfiniBand, what is the bus bandwidth of sharp?", "GB/s",
                 lambda runs: median_of(runs.result("InfiniBand", "sharp"), "busbw_GBps"), tolerance=0.005),
    ],
)  # fmt: skip

SCALING = Lab(
    "lab10-scaling",
    lambda draw: {
        "layers = 80": f"layers = {draw(56, 80, 2)}",
        "sequence = 8192": f"sequence = {draw(5120, 8192, 256)}",
        "gpu_tflops = 400": f"gpu_tflops = {draw(320, 560, 5)}",
    },
    [
        Question("one_replica", "At 400 Gb/s, how long does a step take with 1 replica?", "ms",
                 lambda runs: step_ms(runs.result("400Gbps", "1"))),
        Question("fast_eight", "How long does it take with 8 replicas?", "ms",
                 lambda runs: step_ms(runs.result("400Gbps", "8"))),
        Question("bubble", "How much of that step is the bubble?", "ms",
                 lambda runs: step_ms(runs.result("400Gbps", "8"), "bubble_ns")),
        Question("slow_eight", "At 50 Gb/s, how long does a step take with 8 replicas?", "ms",
                 lambda runs: step_ms(runs.result("50Gbps", "8"))),
        Question("slow_wait", "How much of that step is the wait for the gradients, which is named data?", "ms",
                 lambda runs: step_ms(runs.result("50Gbps", "8"), "data_ns")),
    ],
)  # fmt: skip

CLASSES = Lab(
    "lab11-classes",
    lambda draw: {
        '"10MB"': f'"{draw(6.5, 12, 0.05)}MB"',
        '"12MB"': f'"{draw(12, 20, 0.1)}MB"',
        '"200kB"': f'"{draw(120, 320, 2)}kB"',
        '"30Gbps"': f'"{draw(30, 45, 1)}Gbps"',
        '= 80, "qos.1.weight" = 20': f'= {(weight := draw(60, 90, 1))}, "qos.1.weight" = {100 - weight}',
    },
    [
        Question("shared_training", "In the case one class, what is the completion time of training?", "us",
                 lambda runs: mean_fct_us(runs.result("one class"), "training")),
        Question("shared_queries", "In that case, what is the mean completion time of the queries?", "us",
                 lambda runs: mean_fct_us(runs.result("one class"), "queries")),
        Question("weighted_training", "In the case weighted, what is the completion time of training?", "us",
                 lambda runs: mean_fct_us(runs.result("weighted"), "training")),
        Question("limited_storage", "In the case storage limited, what is the mean completion time of storage?", "us",
                 lambda runs: mean_fct_us(runs.result("storage limited"), "storage")),
        Question("strict_training", "In the case storage strict, what is the completion time of training?", "us",
                 lambda runs: mean_fct_us(runs.result("storage strict"), "training")),
    ],
)  # fmt: skip

ULTRA_ETHERNET = Lab(
    "lab12-uet",
    lambda draw: {
        '"8MB"': f'"{draw(6, 14, 0.1)}MB"',
        '"2MB"': f'"{draw(1.5, 4, 0.02)}MB"',
        '"25Gbps"': f'"{draw(15, 45, 1)}Gbps"',
    },
    [
        Question("healthy_rc", "In the case healthy, what is the mean completion time under rc?", "us",
                 lambda runs: mean_fct_us(runs.result("healthy", "rc"))),
        Question("healthy_uet", "What is it under uet?", "us",
                 lambda runs: mean_fct_us(runs.result("healthy", "uet"))),
        Question("slow_uet", "In the case slow link, what is it under uet?", "us",
                 lambda runs: mean_fct_us(runs.result("slow link", "uet"))),
        Question("incast_rc", "In the case incast, when does the last flow end under rc?", "us",
                 lambda runs: end_us(runs.result("incast", "rc"))),
        Question("incast_marks", "In that case, how many packets are marked under uet?", "",
                 lambda runs: count(runs.result("incast", "uet"), "ecn_marks")),
    ],
)  # fmt: skip

FABRIC = Lab(
    "lab13-fabric",
    lambda draw: {
        "gpu_tflops = 400": f"gpu_tflops = {draw(320, 560, 5)}",
        "micro_batches = 16": f"micro_batches = {draw(12, 24, 1)}",
        "layers = 8": f"layers = {draw(6, 12, 2)}",
        "top_k = 8": f"top_k = {draw(4, 8, 1)}",
    },
    [
        Question("dense_1", "How long does a step of the dense job take with 1 spine?", "ms",
                 lambda runs: step_ms(runs.result("dense", "1"))),
        Question("dense_bubble", "How much of that step is the bubble?", "ms",
                 lambda runs: step_ms(runs.result("dense", "1"), "bubble_ns")),
        Question("expert_8", "How long does a step of the expert job take with 8 spines?", "ms",
                 lambda runs: step_ms(runs.result("expert", "8"))),
        Question("expert_1", "How long does it take with 1 spine?", "ms",
                 lambda runs: step_ms(runs.result("expert", "1"))),
        Question("expert_wait", "How much of that step is the wait for the experts, which is named expert?", "ms",
                 lambda runs: step_ms(runs.result("expert", "1"), "expert_ns")),
    ],
)  # fmt: skip

_IN_ORDER = [
    WIRE, INCAST, VICTIM, DCQCN, CONTROLLER, ECMP, ALLREDUCE, FAILURES, INFINIBAND, SCALING, CLASSES, ULTRA_ETHERNET,
    FABRIC,
]  # fmt: skip
LABS = {lab.name: lab for lab in _IN_ORDER}


def find_lab(name: str) -> Lab:
    if name not in LABS:
        raise InputError(f"{name}: no such lab; {suggest(name, LABS)}")
    return LABS[name]
