"""Types the sessions that the handouts print into `fabriclab shell`. test_docs.py runs their other commands."""

import re
import shlex
import subprocess
from pathlib import Path

import pytest

from doc_pages import examples, text_of
from experiments.tools.labs.catalogue import LABS
from support import FABRICLAB, cli

_SESSION = re.compile(r"^\$ sudo \./fabriclab (shell .*)\n((?:mininet> .*\n)+)", re.MULTILINE)


def session(lab):
    """Returns what the lab's session prints."""
    page = f"docs/labs/{lab}.md"
    assert cli("new", lab, "--student", "YOUR_ID").returncode == 0
    for example in examples(page):
        if example.file_name:
            Path(example.file_name).write_text(example.text, encoding="utf-8")
    ((command, lines),) = _SESSION.findall(text_of(page))
    typed = lines.replace("mininet> ", "")
    done = subprocess.run([FABRICLAB, *shlex.split(command)], input=typed, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Traceback" not in done.stdout, done.stdout + done.stderr
    return done.stdout


def queue_pair_column(output, traffic, column):
    return [float(line.split()[column]) for line in re.findall(rf"^{traffic} +h\d +h\d +17 .*", output, re.MULTILINE)]


def test_every_lab_has_a_handout_and_every_session_in_them_is_tested():
    with_session = [lab[:5] for lab in LABS if _SESSION.search(text_of(f"docs/labs/{lab}.md"))]
    assert with_session == [name[5:10] for name in globals() if name.startswith("test_lab")]


@pytest.mark.slow
@pytest.mark.mininet
def test_lab01_both_forged_writes_arrive_and_are_refused():
    output = session("lab01-wire")
    assert len(re.findall(r"10\.0\.0\.2\.50000 > 10\.0\.0\.3\.4791", output)) == 2
    assert "> 10.0.0.2" not in output
    assert re.findall(r"^(rx_icrc_encapsulated|rx_unknown_qp) +1$", output, re.MULTILINE) == [
        "rx_icrc_encapsulated",
        "rx_unknown_qp",
    ]


@pytest.mark.slow
@pytest.mark.mininet
def test_lab03_one_forged_pause_stops_a_flow_between_other_hosts():
    output = session("lab03-victim")
    before, paused, still_paused, after = queue_pair_column(output, "flow", 6)
    # 65,535 quanta of 512 bits last 336 us, and the pause begins at 100 us.
    assert 1e6 < before < paused == still_paused < after
    assert "ethertype MPCP (0x8808)" in output


@pytest.mark.slow
@pytest.mark.mininet
def test_lab04_one_forged_cnp_halves_the_rate_which_then_recovers_by_halves():
    output = session("lab04-dcqcn")
    assert queue_pair_column(output, "hello", 5) == [100, 50, 75, 87.5]
    assert re.search(r"8100 ffff\s+0x0020: +4000 0011", output)  # the opcode, and queue pair 17


@pytest.mark.slow
@pytest.mark.mininet
def test_lab11_every_probe_is_answered_and_keeps_its_dscp():
    output = session("lab11-classes")
    assert re.findall(r"DSCP (\d+): \d+ ms", output) == ["0", "26", "34"] * 2
    assert {"0x0", "0x68", "0x88"} <= set(re.findall(r"tos (0x\w+)", output))
