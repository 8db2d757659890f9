import re

from support import REPOSITORY


def test_each_message_on_the_page_is_one_that_the_product_gives():
    sources = [
        REPOSITORY / "fabriclab",
        REPOSITORY / "update_venv.py",
        *(path for name in ("experiments", "fabric", "protocols") for path in REPOSITORY.glob(f"{name}/**/*.py")),
    ]
    text = "".join(path.read_text() for path in sources)
    cells = re.findall(r"^\| (`.*?`) \|", (REPOSITORY / "docs/troubleshooting.md").read_text(), re.MULTILINE)
    messages = [message.strip("`") for cell in cells for message in cell.split("`, `")]
    assert messages
    assert [message for message in messages if message not in text] == []
