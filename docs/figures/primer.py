"""The primer's diagrams. Each function returns one figure."""

from canvas import BLUE, GREEN, GREY, INK, ORANGE, PALE, PINK, RED, Canvas
from matplotlib.figure import Figure


def rdma() -> Figure:
    sheet = Canvas(44)
    sheet.title((1, 42), "An RDMA WRITE goes from memory to memory")
    for x, name, verb in ((16, "sender", "read"), (84, "receiver", "write")):
        sheet.box((x, 34), f"{name}'s memory", (22, 5), GREEN)
        sheet.box((x, 23), "NIC, with a queue pair", (22, 6), BLUE)
        sheet.text((x + 1.2, 28.8), f"DMA {verb}", GREEN, "left", 9)
    sheet.arrow((16, 31.5), (16, 26), colour=GREEN)
    sheet.arrow((84, 26), (84, 31.5), colour=GREEN)
    sheet.arrow((27, 24.3), (73, 24.3))
    for x, text in ((33, "LAST, PSN 2"), (44.5, "MIDDLE, 1"), (56, "FIRST, 0")):
        sheet.cell((x, 27.3), (11, 3.4), BLUE, text)
    sheet.arrow((73, 21.5), (27, 21.5), colour=GREY)
    sheet.text((50, 19.5), "acknowledgements", GREY)

    sheet.title((1, 14), "A RoCEv2 frame, with each part's size in bytes")
    parts = [
        ("Ethernet\n14", 10, GREY, ""),
        ("IPv4\n20", 13, ORANGE, "priority and\ncongestion mark"),
        ("UDP\n8", 10, ORANGE, "to port 4791"),
        ("BTH\n12", 14, BLUE, "opcode, queue\npair and PSN"),
        ("RETH\n16", 14, BLUE, "memory address,\nwhere needed"),
        ("payload\nup to the MTU", 23, GREEN, ""),
        ("ICRC\n4", 7, BLUE, ""),
        ("FCS\n4", 7, GREY, ""),
    ]
    x = 1.0
    for name, width, colour, note in parts:
        sheet.cell((x, 8.6), (width, 5.4), colour, name, 0.2)
        sheet.text((x + width / 2, 3.2), note, GREY, size=9)
        x += width
    return sheet.figure


def pfc() -> Figure:
    sheet = Canvas(33)
    sheet.title((1, 31), "A switch pauses one priority on one link")
    sheet.box((8, 17), "sender:\na NIC or\na switch", (13, 16), BLUE)
    sheet.box((67, 15.5), "", (44, 25))
    sheet.text((67, 25.6), "what the switch holds from this link, in priority 3")
    sheet.cell((48, 17), (11, 4.6), RED, strength=0.1)
    sheet.cell((59, 17), (27, 4.6), GREY, strength=0)
    sheet.packets((54.4, 17), [BLUE] * 13)
    sheet.text((53.3, 21), "headroom", RED, size=9)
    for x, colour, align, text in ((59, RED, "right", "XOFF:\npause"), (66, GREEN, "left", "XON:\nresume")):
        sheet.line((x, 7), (x, 22), colour=colour, dashed=True)
        sheet.text((x + (0.6 if align == "left" else -0.6), 10), text, colour, align)
    sheet.arrow((14.5, 19), (45, 19))
    sheet.packets((24, 21.7), [BLUE] * 5)
    sheet.text((30, 25.2), "data that is still on its way", BLUE)
    sheet.arrow((45, 13), (14.5, 13), colour=RED)
    sheet.text((30, 10.5), "PFC frame: stop priority 3", RED)
    sheet.arrow((89, 17), (99, 17))
    sheet.text((94.3, 12.6), "a busy\nport", GREY)
    return sheet.figure


def dcqcn() -> Figure:
    sheet = Canvas(54)
    sheet.title((1, 52), "The switch marks, the receiver notifies, and the sender slows down")
    for x, name, colour in ((10, "sender", BLUE), (90, "receiver", BLUE), (50, "", GREY)):
        sheet.box((x, 44), name, (18, 7.5), colour)
    sheet.text((50, 46.1), "switch")
    sheet.packets((43, 42.7), [BLUE] * 6)
    sheet.arrow((19, 43), (41, 43))
    sheet.packets((25, 45.6), [BLUE] * 4)
    sheet.arrow((59, 43), (81, 43))
    sheet.packets((61, 45.6), [BLUE, BLUE, BLUE, ORANGE])
    sheet.text((71, 45.6), "marked", INK, "left", 9)
    sheet.arrow((90, 40.2), (90, 36.5), (10, 36.5), (10, 40.2), colour=RED)
    sheet.text((50, 34.5), "congestion notification packet (CNP)", RED)

    sheet.title((1, 29), "The chance of a mark")
    marks = sheet.figure.add_axes((0.07, 0.11, 0.3, 0.37), xlabel="length of the queue", xlim=(0, 5), ylim=(-0.02, 1.1))
    marks.plot([0, 1, 4, 4, 5], [0, 0, 0.2, 1, 1], color=ORANGE, lw=2.2)
    marks.set_xticks([1, 4], ["Kmin", "Kmax"])
    marks.set_yticks([0, 0.2, 1], ["0", "Pmax", "1"])

    sheet.title((46, 29), "The sender's rate after one CNP (a sketch)")
    rates = sheet.figure.add_axes((0.48, 0.11, 0.5, 0.37), xlabel="time", xticks=[], yticks=[], ylim=(0.3, 1.1))
    current, target = [0.8, 0.4], [0.8, 0.8]
    for step in [0] * 4 + [0.015] * 5 + [0.06] * 3:
        target.append(target[-1] + step)
        current.append((current[-1] + target[-1]) / 2)
    rates.stairs(target, baseline=None, color=GREY, ls="--", lw=1.2)
    rates.stairs(current, baseline=None, color=BLUE, lw=2.2)
    rates.set(xlim=(0, 14), ylabel="rate")
    rates.annotate("CNP", (1, 0.81), (1, 0.99), color=RED, ha="center", arrowprops={"arrowstyle": "-|>", "color": RED})
    rates.text(2, 0.83, "target rate", color=GREY)
    rates.text(3.2, 0.6, "current rate", color=BLUE)
    for start, end, phase in ((2, 6, "fast\nrecovery"), (6, 11, "additive\nincrease"), (11, 14, "hyper\nincrease")):
        rates.axvline(start, color=PALE, lw=0.7, zorder=0)
        rates.text((start + end) / 2, 0.34, phase, ha="center", color=INK, fontsize=9)
    for axes in (marks, rates):
        axes.spines[["top", "right"]].set_visible(False)
    return sheet.figure


def _three_paths(sheet: Canvas, left: float) -> list[list[tuple[float, float]]]:
    """Draws two hosts on two leaves under three spines, and returns the three paths between the hosts."""
    hosts, leaves = ([(left + x, y) for x in (9, 35)] for y in (7.5, 16))
    spines = [(left + x, 27) for x in (7, 22, 37)]
    for names, places, colour in (("h", hosts, BLUE), ("leaf", leaves, GREY), ("spine", spines, GREY)):
        for number, place in enumerate(places):
            sheet.box(place, f"{names}{number}", colour=colour)
    paths = [[hosts[0], leaves[0], spine, leaves[1], hosts[1]] for spine in spines]
    for path in paths:
        sheet.line(*path)
    return paths


def ecmp() -> Figure:
    sheet = Canvas(35)
    sheet.title((1, 33), "ECMP: a hash picks one of the equal paths")
    sheet.line(*_three_paths(sheet, 1)[2], colour=BLUE, width=3.2)
    sheet.text((23, 2), "All packets of a connection take the same path.", GREY)

    sheet.title((54, 33), "Two planes: two separate networks")
    hosts = [(69, 7.5), (85, 7.5)]
    for number, (x, colour) in enumerate(((65, BLUE), (89, GREEN))):
        sheet.box((x, 27), "spine", colour=colour)
        sheet.text((x + (-5.5, 5.5)[number], 27), f"plane\n{number}", colour, ("right", "left")[number])
        for leaf, host in zip(((x - 5.5, 18), (x + 5.5, 18)), hosts, strict=True):
            sheet.box(leaf, "leaf", (8, 4.5), colour)
            sheet.line((x, 27), leaf, (leaf[0], 15.7), (host[0], 9.7), colour=colour, width=1.8)
    for number, host in enumerate(hosts):
        sheet.box(host, f"h{number}", colour=BLUE)
    sheet.text((77, 2), "Each host has a port in each plane.", GREY)
    return sheet.figure


def collectives() -> Figure:
    sheet = Canvas(33)
    sheet.title((1, 31), "An all-reduce of three numbers on three ranks")
    start = [[1, 2, 3], [10, 20, 30], [100, 200, 300]]
    sums = [sum(column) for column in zip(*start, strict=True)]
    owned = [[total if part == rank else "" for part, total in enumerate(sums)] for rank in range(3)]
    stages = [(10, start, "Each rank has\nits own tensor."), (44, owned, "Each rank has the\nsum of one part.")]
    for left, rows, caption in [*stages, (78, [sums] * 3, "Each rank has\nthe whole sum.")]:
        for rank, row in enumerate(rows):
            for part, (value, colour) in enumerate(zip(row, (BLUE, ORANGE, GREEN), strict=True)):
                sheet.cell((left + 6 * part, 24 - 6 * rank), (6, 4.5), colour, str(value), 0.3 if value else 0)
        sheet.text((left + 9, 5), caption, GREY)
    for rank in range(3):
        sheet.text((1.5, 24 - 6 * rank), f"rank {rank}", align="left")
    for left, name in ((30, "reduce-\nscatter"), (64, "all-\ngather")):
        sheet.arrow((left, 18), (left + 12, 18), colour=INK)
        sheet.text((left + 6, 21.5), name)
    return sheet.figure


def in_switch() -> Figure:
    sheet = Canvas(36)
    values = [1, 2, 3, 4]
    for left, title, upward in ((1, "Going up, each switch adds", True), (53, "Going down, each switch copies", False)):
        sheet.title((left, 34), title)
        spine, leaves = (left + 22, 27.5), [(left + 10, 16), (left + 34, 16)]
        sheet.box(spine, "spine")
        edges = [(leaf, spine, sum(values[2 * number : 2 * number + 2])) for number, leaf in enumerate(leaves)]
        for leaf in leaves:
            sheet.box(leaf, "leaf")
        for rank, value in enumerate(values):
            host = (left + 4.5 + 11.7 * rank, 4)
            sheet.box(host, f"rank {rank}", colour=BLUE)
            edges.append((host, leaves[rank // 2], value))
        for child, parent, value in edges:
            side = 1 if child[0] > parent[0] else -1
            ends = [(child[0], child[1] + 2.3), (parent[0] + 2 * side, parent[1] - 2.3)]
            colour = BLUE if upward else GREEN
            sheet.arrow(*(ends if upward else ends[::-1]), colour=colour)
            label = ((ends[0][0] + ends[1][0]) / 2 + 2.6 * side, (ends[0][1] + ends[1][1]) / 2 + 0.8)
            sheet.text(label, str(value if upward else sum(values)), colour, size=11)
    return sheet.figure


def classes() -> Figure:
    sheet = Canvas(31)
    sheet.title((1, 29), "One port has a queue for each priority")
    queues = [(22, "priority 6", "strict", RED, 1), (14, "priority 3", "weight 3", BLUE, 8)]
    for y, name, rule, colour, length in [*queues, (6, "priority 4", "weight 1", PINK, 6)]:
        sheet.text((1.5, y), name, align="left")
        sheet.cell((12, y), (22.5, 4.6), GREY, strength=0)
        sheet.packets((34.1 - 2.4 * length, y), [colour] * length)
        sheet.arrow((34.5, y), (48, y), colour=colour)
        sheet.text((41, y + 2), rule)
    sheet.box((54, 14), "scheduler", (12, 21))
    sheet.arrow((60, 12.5), (99, 12.5), colour=INK)
    sheet.packets((63, 15.4), [PINK, BLUE, BLUE, BLUE] * 3 + [RED])
    sheet.text((79.5, 7.5), "The strict priority leaves first.\nThe others share the rest, 3 to 1.", GREY)
    return sheet.figure


def ultra_ethernet() -> Figure:
    sheet = Canvas(35)
    sheet.title((1, 33), "Spraying: one connection uses every path")
    for path in _three_paths(sheet, 1):
        sheet.line(*path, colour=BLUE, width=2)
    sheet.text((23, 2), "The packets may arrive in any order.", GREY)

    sheet.title((53, 33), "Trimming: a full switch keeps the header")
    for x, name, colour in ((58, "sender", BLUE), (76, "switch", GREY), (94, "receiver", BLUE)):
        sheet.box((x, 27), name, (10, 4.5), colour)
        sheet.line((x, 25), (x, 1))
    sheet.arrow((58, 21), (76, 18.5))
    sheet.cell((62, 22.7), (8, 2.6), BLUE, "payload")
    sheet.cell((70, 22.7), (1.6, 2.6), ORANGE, strength=0.8)
    sheet.arrow((76, 18.5), (94, 16), colour=ORANGE)
    sheet.cell((78.5, 20.7), (1.6, 2.6), ORANGE, strength=0.8)
    sheet.text((81, 20.5), "header only", align="left", size=9)
    sheet.arrow((94, 15), (58, 10), colour=RED)
    sheet.text((66, 13.3), "NACK", RED)
    sheet.arrow((58, 8.5), (94, 3.5))
    sheet.text((85, 7.6), "that packet again", BLUE, size=9)
    return sheet.figure
