"""The tutorial's pictures, which come from a run of the scenario that the page prints."""

import re
import shutil
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

from canvas import BLUE, RED, Canvas
from matplotlib.figure import Figure
from PIL import Image
from selenium import webdriver

from experiments import load, run

_PAGE = Path(__file__).parents[1] / "tutorial.md"


def fabric() -> Figure:
    sheet = Canvas(29)
    spine, leaves = (50, 25.5), [(27, 15.5), (73, 15.5)]
    hosts = [(x, 4) for x in (17, 37, 63, 83)]
    for name, places in (("spine", [spine]), ("leaf", leaves), ("h", hosts)):
        for number, place in enumerate(places):
            sheet.box(place, f"{name}{number}")
    for first, name, colour, x, shift in ((0, "backup", BLUE, 13, 0.5), (1, "download", RED, 41, -0.5)):
        up = [(hosts[first][0], 6), *((x, y + shift) for x, y in (leaves[0], spine, leaves[1]))]
        sheet.line(*up, colour=colour, width=1.7)
        sheet.arrow((leaves[1][0] + 4 * first - 2, 13.2), (hosts[first + 2][0], 6.3), colour=colour)
        sheet.text((x, 10), name, colour)
    return sheet.figure


def pictures_of_the_run() -> dict[str, Image.Image]:
    (scenario,) = re.findall(r"```toml\n(# first\.toml\n.*?)```", _PAGE.read_text(encoding="utf-8"), re.DOTALL)
    with TemporaryDirectory() as folder:
        file = Path(folder, "first.toml")
        file.write_text(scenario, encoding="utf-8")
        result = run(load(file), out=Path(folder, "first"))
        rates = Image.open(BytesIO((result.folder / "plots/sending-rate.png").read_bytes()))
        return {"first-rates": rates, "first-explorer": _explorer(result.folder / "report.html")}


def _explorer(report: Path) -> Image.Image:
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    for flag in ("--headless", "--no-sandbox", "--window-size=1100,1600", "--host-resolver-rules=MAP * ~NOTFOUND"):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        browser.implicitly_wait(30)
        browser.get(report.as_uri())
        browser.find_element("xpath", "//button[normalize-space()='Show']").click()
        return Image.open(BytesIO(browser.find_element("id", "explorer").screenshot_as_png))
