"""Results as DataFrames and figures, and in Jupyter."""

import io
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from experiments import InputError, load, open_result, run
from support import EXAMPLES, REPOSITORY, flow, star, write_scenario

NAME = r'=<img src=x onerror="alert(1)"> $\frac{$'
TWO_FLOWS = star(3, flow("h0", "h2", 4096, name=NAME), flow("h1", "h0", 8192, name="NA"))


class Fragment(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.text, self.images = "", []
        self.feed(html)

    def handle_data(self, data):
        self.text += data

    def handle_starttag(self, tag, attributes):
        self.images += [dict(attributes)["src"]] if tag == "img" else []


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return run(load(TWO_FLOWS), out=tmp_path_factory.mktemp("one"), plots=False)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    cases = [{"name": "1"}, {"name": NAME, "set": {"fidelity": "flow"}}]
    scenario = load(TWO_FLOWS | {"case": cases}, {"cc.name": "none"}, vary={"nic.mtu": [1024, 4096]})
    return run(scenario, out=tmp_path_factory.mktemp("study"), plots=False)


def test_a_frame_has_the_rows_of_its_table(result):
    flows = result.table("flows")
    assert (list(flows["traffic"]), list(flows["size_bytes"])) == ([NAME, "NA"], [4096, 8192])
    assert "port_series" in result.table_names() and "collectives" not in result.table_names()
    for name in result.table_names():
        frame = result.table(name).astype(object)
        assert frame.where(frame.notna(), None).to_dict("records") == getattr(result, name)


def test_a_table_without_rows_keeps_its_columns(result, study):
    assert result.table("collectives")["time_ns"].sum() == 0
    assert list(study.table("collectives").columns[:5]) == ["case", "nic.mtu", "seed", "folder", "traffic"]
    assert result.table("steps").empty and study.table("steps").empty and study.table("means").empty


def test_a_studys_table_has_every_runs_rows_after_its_settings(study):
    assert len(study.table("runs")) == 4
    flows = study.table("flows")
    expected = [[case, mtu, size] for mtu in (1024, 4096) for case in ("1", NAME) for size in (4096, 8192)]
    assert flows[["case", "nic.mtu", "size_bytes"]].to_numpy().tolist() == expected
    # The flow model has no frames, and that must not turn the column into objects.
    frames = study.table("ports").query("node == 'h1'")["tx_frames"]
    assert frames.dtype == float and frames.fillna(0).tolist() == [8, 0, 2, 0]


def test_unknown_names_are_refused_with_the_known_ones(result, study):
    for own in (result, study):
        with pytest.raises(InputError, match=r"has no table named 'flow'.*flows"):
            own.table("flow")
        with pytest.raises(InputError, match=r"has no plot named 'queue'.*sending-rate"):
            own.plot("queue")


def test_a_figure_can_be_changed_and_saved_whatever_the_names(result, study):
    for figure in (result.plot(), study.plot("flow-slowdown")):
        assert isinstance(figure, Figure) and figure._repr_png_().startswith(b"\x89PNG")
        figure.axes[0].set_xlabel("mine")
        figure.savefig(saved := io.StringIO(), format="svg")
        assert "mine" in saved.getvalue()
    assert not (result.folder / "plots").exists()
    assert result.plot(style="paper").get_figwidth() == pytest.approx(3.33)


def test_a_result_shows_itself_with_names_as_text(result, study):
    for own in (result, study):
        shown = Fragment(own._repr_html_())
        assert NAME in shown.text and "sending-rate" in shown.text
        assert [image[:22] for image in shown.images] == ["data:image/png;base64,"]
    assert repr(result).endswith(": complete>") and repr(study).endswith(": 4 runs>")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::experiments.FabriclabWarning")
def test_failed_runs_show_their_cause():
    for seeds in (None, 2):
        failed = run(load(TWO_FLOWS, {"time_limit": "1us"}, seeds=seeds), plots=False)
        assert "at the time limit of 1us" in Fragment(failed._repr_html_()).text
        assert failed.table("flows")["fct_ns"].isna().all()


@pytest.mark.slow
def test_folders_of_the_first_release():
    shutil.copytree(REPOSITORY / "tests/fixtures/format-1", "old")
    for old in (open_result("old/run"), open_result("old/study")):
        assert Fragment(old._repr_html_()).images and all(len(old.table(name)) for name in old.table_names())


@pytest.mark.slow
def test_a_run_with_its_plots_does_without_pandas():
    script = "import sys, experiments as e; e.run(e.load(sys.argv[1])); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script, write_scenario(TWO_FLOWS)], timeout=300).returncode == 0


@pytest.mark.slow
def test_the_example_notebook(monkeypatch):
    import nbformat
    from nbclient import NotebookClient
    from traitlets.config import Config

    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("IPYTHONDIR", str(Path("ipython").resolve()))
    notebook = nbformat.read(EXAMPLES / "incast.ipynb", as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell("print(*trade_off.to_numpy().flat)"))
    NotebookClient(notebook, timeout=600, config=Config({"KernelManager": {"transport": "ipc"}})).execute()
    *outputs, printed = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    kinds = [max(output["data"], key=["text/plain", "text/html", "image/png"].index) for output in outputs]
    assert kinds == ["text/html", "text/html", "image/png", "text/html", "text/html", "image/png"]
    _, _, hpcc_queue, _, plain_queue, plain_time = map(float, printed["text"].split())
    # Without a controller the receiver's link stays busy: 16 MB at 100 Gb/s, with 82 B of overhead on each 4,096.
    assert plain_time == pytest.approx(1280 * 4178 / 4096, rel=0.02) and hpcc_queue < plain_queue / 4
