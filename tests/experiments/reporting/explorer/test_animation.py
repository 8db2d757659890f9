from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageSequence

from experiments import load, run
from experiments.reporting.explorer import animation
from experiments.reporting.explorer.animation import write_animation
from support import REPOSITORY, cli, fabric, flow, incast, star, write_scenario

PAUSE, QUEUE = (0xD7, 0x30, 0x1F), (0x7B, 0x32, 0x94)
# Nothing is sent for the first half of the run.
LATE = star(4, incast("h3", "400kB", name="_$x^{$", start="100us"), pfc={"xoff": "50kB"}, cc={"name": "none"})


@pytest.fixture
def few_frames(monkeypatch):
    monkeypatch.setattr(animation, "FRAMES", 16)


def pixels_of(path, colour, box):
    """The number of pixels of about that colour, in a part of each frame."""
    with Image.open(path) as gif:
        frames = [np.asarray(frame.convert("RGB").crop(box), dtype=int) for frame in ImageSequence.Iterator(gif)]
    return [int((abs(frame - colour).max(axis=2) < 25).sum()) for frame in frames]


def test_the_map_shows_queue_and_pauses_when_they_happen(simulate, few_frames):
    assert write_animation([simulate(LATE, out="late").folder], Path("new/late.gif")) == ["late"]
    for colour in (PAUSE, QUEUE):
        seen = pixels_of("new/late.gif", colour, (0, 40, 470, 430))
        assert len(seen) == 16
        assert seen[:7] == [0] * 7
        assert min(seen[9:13]) > 50


@pytest.mark.slow
def test_two_runs_stand_side_by_side(simulate):
    simulate(LATE, out="pausing")
    simulate(LATE, {"pfc.xoff": "2MB"}, out="roomy")
    done = cli("report", "pausing", "roomy", "--animate", "both.gif")
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.endswith("GIF      both.gif, of pausing beside roomy\n")
    left, right = (pixels_of("both.gif", PAUSE, (x, 40, x + 480, 290)) for x in (0, 480))
    assert len(left) == 80
    assert max(left) > 50 and max(right) == 0
    assert Path("both.gif").stat().st_size < 1_000_000


@pytest.mark.slow
def test_of_a_larger_study_it_takes_the_most_paused_run(few_frames):
    study = run(load(write_scenario(LATE), vary={"pfc.xoff": ["2MB", "50kB", "3MB"]}), plots=False)
    (name,) = write_animation([study.folder], Path("study.gif"))
    assert "50kB" in name


@pytest.mark.slow
def test_a_grouped_map_and_a_released_folder(simulate, few_frames):
    large = simulate(fabric("fat-tree", flow("h0", "h53", "1MB", start="50us"), k=6) | {"fidelity": "flow"})
    for folder in (large.folder, REPOSITORY / "tests/fixtures/format-1/study"):
        write_animation([folder], Path("other.gif"))
        hosts_sending = pixels_of("other.gif", (0x9C, 0xC7, 0xEA), (0, 40, 470, 430))
        assert len(hosts_sending) == 16 and max(hosts_sending) > min(hosts_sending)


def test_another_format_is_refused_before_any_work():
    done = cli("report", REPOSITORY / "tests/fixtures/format-1/run", "--animate", "film.mp4")
    assert done.returncode == 2
    assert "film.mp4: the name must end in .gif" in done.stderr
    assert list(Path().iterdir()) == []
