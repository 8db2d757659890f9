"""Keeps compiled templates in `__pycache__`, as Python keeps modules. Compiling them takes longer than a small run."""

import sys
import zlib
from contextlib import suppress
from pathlib import Path

import jinja2
from jinja2.bccache import Bucket, FileSystemBytecodeCache


class TemplateCache(FileSystemBytecodeCache):
    """Serves the environment of one module. Jinja notices a changed template, but not a change in that module."""

    def __init__(self, module_file: str) -> None:
        module = Path(module_file)
        version = f"{jinja2.__version__}-{zlib.crc32(module.read_bytes()):08x}"
        super().__init__(str(module.with_name("__pycache__")), f"template-{version}-%s.cache")

    def dump_bytecode(self, bucket: Bucket) -> None:
        if not sys.dont_write_bytecode:
            with suppress(OSError):  # the installation may belong to someone else
                super().dump_bytecode(bucket)
