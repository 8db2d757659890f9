"""Runs ping and iperf3 across a Topo of your own, and plots its queues: sudo python3 my_experiment.py"""

from mininet.topo import Topo

from experiments import open_live


class Bottleneck(Topo):  # type: ignore[misc]
    def build(self) -> None:
        left, right = self.addSwitch("s1"), self.addSwitch("s2")
        self.addLink(self.addHost("h1"), left, bw=100_000, delay="1us")  # bw is in Mb/s
        self.addLink(left, right, bw=25_000, delay="5us")
        self.addLink(right, self.addHost("h2"), bw=100_000, delay="1us")


with open_live(Bottleneck()) as fabric:
    h1, h2 = fabric.net.get("h1", "h2")
    h2.cmd("iperf3 --server --daemon")
    print(h1.cmd("ping -c 3", h2.IP()))
    print(h1.cmd("iperf3 --time 5 --client", h2.IP()))
fabric.result.plot("queue-depth").savefig("queue.png")
