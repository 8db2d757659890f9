"""Follows each page of the manual from top to bottom, in a scratch folder.

- Each command of an sh block runs in a shell of its own, and must exit with 0, or as its `# exits N` says.
- A block whose first line is `# NAME.EXT` is saved under that name.
- Python blocks run, after the imports of the page's earlier ones. TOML blocks are loaded as scenarios.
- A block of the language `output` must be a part of what the command before it printed.
- A lab's commands must draw every plot that its handout names, and the primer's and the tutorial's every result.
"""

import os
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest

from doc_pages import PAGES, examples, text_of
from experiments import load
from experiments.scenario.kinds import declared
from experiments.scenario.manual import regenerate
from fabric.settings.fields import Table
from support import FABRICLAB, REPOSITORY, write_scenario

# An example that matches one of these regular expressions is not run.
NOT_RUN = {
    r"^vagrant ": "needs a hypervisor",
    r"tests/run|^pip ": "would install the project under test again",
    r"fabriclab system-wide": "would change this machine; test_system_wide.py runs it on a /usr/local of its own",
    r"scapy\.sendrecv": "sends frames, so test_live_sessions.py runs it on a host of the fabric",
    r"bin/mn ": "Mininet's clean-up kills processes by name",
    r"fabriclab shell": "waits for a person at the keyboard",
    r"jupyterlab": "starts a server for a person's browser; test_notebooks.py runs the notebook",
    r"fabriclab rdma": "downloads a kernel and boots virtual machines",
    r"fabriclab validate *(#|$)": "takes minutes; test_validation.py runs its groups",
    r"--backend mininet +# the main job": "takes a minute; test_main_job.py runs it",
    r"size=2048MB|^/usr/bin/time ": "a benchmark that writes 2 GB",
    r"planted_pairs\.py": "a long measurement; test_findings.py runs a part of it",
    r"planted_causes\.py": "a long measurement; test_perf_verdict.py runs a part of it",
    r"fabriclab import (?!aicb layers)|(run|sonic|tune) (mix|ours)\.toml": "stands for the user's own files",
    r"all_reduce\.log|my_topo\.py": "stands for the user's own files",
}

# Commands that make what a page takes the reader to have.
BEFORE = {
    "docs/captures.md": [
        "./fabriclab run single-flow --pcap --no-plots --out mine",
        "editcap -F pcapng mine/pcap/h0-s0.pcap - | gzip > nic.pcapng.gz",
    ],
    "docs/extending.md": [f"mkdir experiments && cp -R '{REPOSITORY}/experiments/examples' experiments"],
    "docs/python.md": ["./fabriclab run single-flow --pcap --no-plots"],
}

# Under a TOML block that is only part of a scenario.
REST_OF_A_SCENARIO = {"topology": {"kind": "rail", "servers": 8}}

# In place of the checkout's script, which would install the project again.
SCRIPT = f"""#!/bin/sh
if [ "$1" = python ]; then shift; exec '{sys.executable}' "$@"; fi
exec '{FABRICLAB}' "$@"
"""


def execute(arguments, exit_status=0):
    environment = os.environ | {"PATH": f"{Path(FABRICLAB).parent}{os.pathsep}{os.environ['PATH']}"}
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(arguments, env=environment, text=True, start_new_session=True, **pipes) as process:
        try:
            output, _ = process.communicate(timeout=600)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == exit_status and "Traceback" not in output, f"{arguments[-1]}\n{output}"
    return output


def shell(command, exit_status=0):
    return execute(["bash", "-eo", "pipefail", "-c", command], exit_status)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*traffic. there is none")
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))])
def test_the_examples_run(page):
    Path("fabriclab").write_text(SCRIPT)
    Path("fabriclab").chmod(0o755)
    for command in BEFORE.get(page, []):
        shell(command)
    imports, need_root, printed = [], [], ""
    for example in examples(page):
        if example.file_name:
            Path(example.file_name).write_text(example.text, encoding="utf-8")
        if any(re.search(pattern, example.text) for pattern in NOT_RUN):
            continue
        if os.geteuid() != 0 and re.search(r'\bsudo |backend="mininet"|open_live', example.text):
            need_root.append(example.text)
        elif example.language == "sh":
            printed = shell(example.text, example.exit_status)
        elif example.language == "output":
            assert " ".join(example.text.split()) in " ".join(printed.split())
        elif example.language == "python":
            execute([sys.executable, "-c", "\n".join([*imports, example.text])])
        else:
            load(write_scenario(REST_OF_A_SCENARIO | tomllib.loads(example.text), "block.toml"))
        if example.language == "python":
            imports += re.findall(r"^(?:from|import) [^(\n]*$", example.text, re.MULTILINE)
    if page.startswith("docs/labs/lab"):
        plots = re.findall(r"`([^`]*plots/[^`]*\.png)`", text_of(page))
        assert plots and [plot for plot in plots if not any(Path("results").glob(f"lab*/{plot}"))] == []
    if page in ("docs/primer.md", "docs/tutorial.md"):
        assert [path for path in re.findall(r"`(results/[^`]*)`", text_of(page)) if not Path(path).exists()] == []
    if need_root:
        pytest.skip(f"the rest ran, but these need root: {need_root}")


@pytest.mark.parametrize("page", [page for page in PAGES if "<!-- from " in text_of(page)])
def test_tables_of_keys_are_the_schemas(page):
    assert text_of(page) == regenerate(text_of(page)), "run: python -m experiments.scenario.manual docs/*.md"


def test_every_key_is_in_the_manual():
    def keys(cls):
        return {*cls.model_fields, *(key for each in cls.__subclasses__() for key in keys(each))}

    assert declared("host_keys")  # which imports every kind of table
    manual = "".join(map(text_of, PAGES))
    assert [key for key in keys(Table) if not re.search(rf"[`\[.]{key}[`\] ]", manual)] == []


def test_the_index_lists_every_page():
    listed = {f"docs/{target}" for target in re.findall(r"\]\(([^)#]+)", text_of("docs/README.md"))}
    assert set(PAGES) - listed == {"README.md", "docs/README.md"}


@pytest.mark.slow
@pytest.mark.skipif(not (shutil.which("chromium") and shutil.which("chromedriver")), reason="needs chromium's driver")
def test_one_script_draws_the_figures():
    execute([sys.executable, "-B", str(REPOSITORY / "docs/figures/draw.py"), "."])
    shown = set(re.findall(r"\]\(figures/([^)]+\.png)\)", "".join(map(text_of, PAGES))))
    kept = {path.name for path in REPOSITORY.glob("docs/figures/*.png")}
    assert {path.name for path in Path().glob("*.png")} == shown == kept


def test_every_exception_is_still_needed():
    texts = [example.text for page in PAGES for example in examples(page)]
    assert [pattern for pattern in NOT_RUN if not any(re.search(pattern, text) for text in texts)] == []
    assert set(BEFORE) <= set(PAGES)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    for target, heading in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = (REPOSITORY / page).parent / (target or Path(page).name)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles], target
