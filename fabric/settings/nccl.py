"""The `[nccl]` table, whose keys are NCCL's environment variables."""

from functools import partial
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator, Field

from fabric.settings.fields import AUTO, BufferSize, CountOrAuto, Table, written

ALGOS = ("tree", "ring", "collnet", "nvls", "nvlstree", "pat")  # in the order in which the tuner breaks a tie
PROTOS = ("ll", "ll128", "simple")
MAX_CHANNELS = 64
_SPELLINGS = {"collnetdirect": "collnet", "collnetchain": "collnet", "nvls_tree": "nvlstree"}


def allowed(text: str, known: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the names that a list such as "ring,tree" or "^ll128" leaves to the tuner."""
    if text == AUTO:
        return known
    names = [_SPELLINGS.get(name.strip(), name.strip()) for name in text.removeprefix("^").split(",")]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f'must be "auto", or one or more of {", ".join(known)}, not {unknown[0]!r}')
    if not (left := tuple(name for name in known if (name in names) != text.startswith("^"))):
        raise ValueError(f"{text!r} leaves nothing to choose from")
    return left


def _names(known: tuple[str, ...], text: str) -> str:
    allowed(text.lower(), known)
    return text.lower()


def _flag(value: object) -> object:
    """Takes NCCL's own numbers too. Its 2 means "where possible"."""
    return bool(value) if type(value) is int and 0 <= value <= 2 else value


Flag = Annotated[bool, BeforeValidator(_flag)]
Channels = Annotated[int, Field(ge=1, le=MAX_CHANNELS)]


class NcclTable(Table):
    algo: Annotated[str, AfterValidator(partial(_names, ALGOS))] = AUTO
    """The algorithms that the tuner may choose: `ring`, `tree`, `nvls`, `nvlstree`, `collnet` or `pat`. `"ring,tree"`
    allows those two, and `"^tree"` allows all but the tree."""
    proto: Annotated[str, AfterValidator(partial(_names, PROTOS))] = AUTO
    """The protocols that the tuner may choose: `ll`, `ll128` or `simple`. It takes a list, as `algo` does."""
    nvls_enable: Flag = True
    """Whether NCCL may reduce in the NVSwitch, on servers whose NVSwitch can."""
    collnet_enable: Flag = False
    """Whether NCCL may reduce in the network's switches. `algo = "collnet"` also turns this on."""
    pxn_disable: Flag = False
    """With `true`, traffic between two rails crosses the spines, and does not first change rails over NVLink."""
    min_nchannels: Channels = 1
    """The smallest number of channels. If it is above `max_nchannels`, it wins, as in NCCL."""
    max_nchannels: Channels = MAX_CHANNELS
    """The largest number of channels."""
    buffsize: BufferSize = written("4MiB")
    """The size of a connection's buffer under the `simple` protocol. The buffer is divided into eight slots."""
    p2p_net_chunksize: BufferSize = written("128KiB")
    """The most bytes that a send or an all-to-all puts into one message on the network."""
    nchannels_per_net_peer: CountOrAuto = written("auto")
    """How many connections a send uses to each GPU of another server. `"auto"` gives 2, or 1 if there are more than
    twice as many ranks as channels."""
    ib_qps_per_connection: CountOrAuto = written("auto")
    """The queue pairs of each connection, on which its messages take turns. `"auto"` follows `nic.qps`, whose default
    is one for each port."""

    @property
    def may_use_collnet(self) -> bool:
        is_named = self.algo != AUTO and not self.algo.startswith("^")
        return "collnet" in allowed(self.algo, ALGOS) and (self.collnet_enable or is_named)
