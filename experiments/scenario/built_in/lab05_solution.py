"""A solution to lab 5: additive increase, and a decrease in proportion to the queueing delay above a target."""

from typing import ClassVar

from protocols.cc import Ack, Controller
from protocols.units import US


class Solution(Controller):
    defaults: ClassVar = {"target": "0us", "step": "700B", "pacing": 1.2}
    plotted = ("queueing_us",)

    def start(self, now: int) -> None:
        self.queueing_us = 0.0
        self.window = self.bdp

    def on_ack(self, now: int, ack: Ack) -> None:
        queueing = float(ack.rtt) - self.base_rtt
        self.queueing_us = queueing / US
        # This much of the window waits in the queue beyond the target. Every flow adds the same step and gives up its
        # own excess, which pulls the windows together.
        excess = self.window * max(0.0, queueing - self.params["target"]) / float(ack.rtt)
        # Each ACK makes its share of one round trip's change, so the window follows the queue without jumps.
        share = min(1.0, float(ack.acked_bytes) / self.window)
        self.window = min(self.window + share * (self.params["step"] - excess), self.bdp)
        # Pacing a little above the window's own rate keeps its packets from leaving in bursts.
        self.rate = self.params["pacing"] * self.line_rate * self.window / self.bdp
