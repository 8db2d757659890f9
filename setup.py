"""Compiles the per-packet and per-flow modules with mypyc. Everything else is in pyproject.toml.

The same files run interpreted, with the same results, in an editable install, without a C
compiler or with one that fails, and with FABRICLAB_COMPILE=0.
"""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CCompilerError, ExecError, PlatformError

PER_PACKET_PATTERNS = """
    experiments/workloads/collectives/executor.py experiments/workloads/collectives/trees.py
    experiments/workloads/collectives/volumes.py
    fabric/engine/*.py fabric/link/*.py fabric/switch/*.py fabric/nic/*.py
    fabric/server/channel.py fabric/server/host_memory.py fabric/server/nvlink.py
    fabric/network/aggregation.py fabric/network/internal_port.py fabric/network/sample.py
    fabric/network/serialisation.py fabric/network/tracing.py
    fabric/flow/classes.py fabric/flow/sharing.py
    fabric/backends/frame_carrier.py fabric/backends/mac_counters.py
    protocols/balancing.py protocols/plugin.py protocols/queueing.py protocols/scheduling.py
    protocols/classes.py protocols/uet/*.py
    protocols/transport.py protocols/work_queues.py protocols/cc/*.py protocols/rc/*.py protocols/wire/*.py
    protocols/link/buffer.py protocols/link/credits.py protocols/link/pfc.py protocols/reduction/slots.py
    topologies/addresses.py topologies/distances.py
    topologies/routing/by_destination.py topologies/routing/dragonfly.py topologies/routing/shortest_paths.py
"""
PER_PACKET_MODULES = [
    path.as_posix()
    for pattern in PER_PACKET_PATTERNS.split()
    for path in sorted(Path().glob(pattern))
    if path.name not in ("__init__.py", "operations.py", "defaults.py", "layers.py", "uet_names.py")  # on no hot path
]

COMPILER_FLAGS = [
    "-ffp-contract=off",  # fused multiply-add would make floats differ from the interpreter's
    "-fvisibility=hidden",  # lets the compiler inline calls between our functions
    "-fno-stack-protector",
    "-fno-plt",  # saves a jump in each call into Python
    "-finline-limit=1000",  # mypyc's error paths make our small functions look large
    "--param=inline-unit-growth=100",
    "-g0",
    "-Wno-misleading-indentation",  # on a file this long, that check takes GCC most of a minute
    "-Wno-error",  # Clang warns that it has no -finline-limit, and mypyc makes warnings errors
    "-Wno-attributes",  # nor does it have `optimize`
]
# Much of the generated C is on no packet's path, and GCC need not spend its time on that.
LESS_OPTIMISED = {
    "O0": r"CPyDef_\w+__top_level__|CPyInit\w+|CPyExec_\w+|PyInit_\w+",  # these run once, at import
    # Through these, interpreted code calls functions, makes objects and reaches their attributes.
    "O1": r"CPyPy_\w+|(?!CPy)\w+___\w+_(?:new|vectorcall|get_\w+|set_\w+)",
}


class AllOrNothing(build_ext):
    """Leaves a wheel interpreted if the compiler fails. Half of the modules would not import."""

    def run(self) -> None:
        self.parallel = self.parallel or os.cpu_count()  # each module has a small C file beside the large one
        try:
            super().run()
        except (CCompilerError, ExecError, PlatformError) as error:
            if "bdist_wheel" not in sys.argv:
                raise
            self.warn(f"the compiler failed, so Fabriclab will run interpreted: {error}")
            for path in self.get_outputs():
                Path(path).unlink(missing_ok=True)
            self.extensions = []


def compiler() -> list[str]:
    return (os.environ.get("CC") or sysconfig.get_config_var("CC") or "cc").split()


def can_compile() -> bool:
    headers = Path(sysconfig.get_path("include"), "Python.h")
    return shutil.which(compiler()[0]) is not None and headers.exists()


def can_use_all_cores() -> bool:
    """Returns whether the one large C file can be compiled in parts, as GCC does with the help of make."""
    version = subprocess.run([*compiler(), "--version"], capture_output=True, text=True, errors="replace").stdout
    return "Free Software Foundation" in version and shutil.which("make") is not None


def optimise_less(path: Path) -> None:
    text = path.read_text(encoding="utf-8")
    for level, names in LESS_OPTIMISED.items():
        definition = rf"^(?=(?:\w[\w *]*[ *])?(?:{names})\(.*\)\s\{{$)"
        text = re.sub(definition, f'__attribute__((optimize("{level}"))) ', text, flags=re.MULTILINE)
    path.write_text(text, encoding="utf-8")


def extensions() -> list[Extension]:
    building = {"bdist_wheel", "build_ext"} & set(sys.argv)
    if not building or os.environ.get("FABRICLAB_COMPILE") == "0" or not can_compile():
        return []
    from mypyc.build import mypycify

    # The build environment holds no third-party package, and the compiler needs none.
    options = ["--config-file=", "--ignore-missing-imports", "--follow-imports=silent"]
    modules = mypycify(options + PER_PACKET_MODULES, group_name="fabriclab", debug_level="0")
    optimise_less(Path(modules[0].sources[0]))
    for module in modules:
        module.extra_compile_args = [*module.extra_compile_args, *COMPILER_FLAGS]
    if can_use_all_cores():
        modules[0].extra_compile_args.append(f"-flto={os.cpu_count() or 1}")
        modules[0].extra_link_args = modules[0].extra_compile_args
    return modules


if __name__ == "__main__":  # update_venv.py reads this file too
    setup(ext_modules=extensions(), cmdclass={"build_ext": AllOrNothing})
