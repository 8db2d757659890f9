"""Finds the examples in the README and the docs."""

import re
import subprocess
from dataclasses import dataclass

from support import REPOSITORY

PAGES = ["README.md", *sorted(path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("docs/**/*.md"))]
_BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Example:
    language: str
    text: str

    @property
    def file_name(self):
        """Of a block that begins with a comment such as `# my.toml`."""
        named = re.match(r"# ([\w-]+\.\w+)\n", self.text)
        return named and named[1]

    @property
    def exit_status(self):
        """Of a command that ends with a comment such as `# exits 1` or `# exits 1: and why`."""
        stated = re.search(r"# exits (\d+)(:.*)?$", self.text)
        return int(stated[1]) if stated else 0


def text_of(page):
    return (REPOSITORY / page).read_text(encoding="utf-8")


def examples(page):
    """In the page's order: each command of its sh blocks, and each Python, TOML and output block."""
    for language, text in _BLOCK.findall(text_of(page)):
        if language in ("sh", "bash"):
            yield from (Example("sh", command) for command in _commands(text))
        elif language in ("python", "toml", "output"):
            yield Example(language, text)


def _commands(block):
    """A command goes on until bash finds it whole, as with a loop or a here-document."""
    command = ""
    for line in block.splitlines(keepends=True):
        command += line
        if not line.endswith("\\\n") and not subprocess.run(["bash", "-nc", command], capture_output=True).stderr:
            if command.strip():
                yield command.strip()
            command = ""
    assert not command, f"not a whole command: {command}"
