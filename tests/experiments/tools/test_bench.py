"""The benchmarks. A script stands in for htsim_uec, and nothing is timed."""

import tomllib
from importlib import import_module
from pathlib import Path

from click.testing import CliRunner

from experiments.cli.bench import _CASES_BY_MODULE, bench
from experiments.tools.bench.cases import CASES


def test_the_command_names_every_case_of_each_module():
    for module, names in _CASES_BY_MODULE.items():
        assert sorted(import_module(f"experiments.tools.bench.{module}").CASES) == sorted(names)


def test_both_programs_get_the_same_permutation(tmp_path):
    CASES["uet-1024"].prepare(tmp_path)
    document = tomllib.loads((tmp_path / "case.toml").read_text())
    ours = [(src[1:], dst[1:], str(size)) for src, dst, size in document["traffic"][0]["flows"]]
    rows = [line.split() for line in (tmp_path / "case.cm").read_text().splitlines()[2:]]
    assert ours == [(*row[0].split("->"), row[-1]) for row in rows]
    assert len({src for src, _, _ in ours}) == len({dst for _, dst, _ in ours}) == 1024
    radixes = [line for line in (tmp_path / "case.topo").read_text().splitlines() if line.startswith("Radix")]
    assert radixes == ["Radix_Down 32", "Radix_Up 32", "Radix_Down 32"]
    assert [document["topology"][key] for key in ("hosts_per_leaf", "spines", "leaves")] == [32, 32, 32]


def test_the_peer_runs_in_its_own_cases_and_one_without_a_case_draws_a_note():
    peer, log = Path("peer").resolve(), Path("peer.log").resolve()
    peer.write_text(f'#!/bin/sh\n{{ head -n 1 case.topo; echo "$@"; }} >> "{log}"\n')
    peer.chmod(0o755)
    done = CliRunner().invoke(bench, ["--case=uet-128", "--repeats=1", f"--htsim-uec={peer}", f"--htsim={peer}"])
    assert done.exit_code == 0 and "htsim_uec" in done.stdout
    assert "is not run, since its cases are 128, 1024, 8192" in done.stderr
    nodes, arguments = log.read_text().splitlines()
    assert nodes == "Nodes 128" and "-load_balancing_algo reps" in arguments
