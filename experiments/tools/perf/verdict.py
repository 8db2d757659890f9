"""Says how far a log is below what its hardware should give, and which single causes would make it so."""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from statistics import median
from typing import Any

from experiments.results.figures import bus_factor
from experiments.results.files import Row
from experiments.support.errors import InputError
from experiments.tools.perf.bands import BANDS, Times, by_band
from experiments.tools.perf.causes import ruled_out, signs_in
from experiments.tools.perf.comparison import Comparison
from experiments.tools.perf.fitting import Fit, Fitter, equally_good
from experiments.tools.perf.sweep import Sweep, as_typed, fabric_of
from fabric.settings.settings import Settings

_FAST_MARGIN = 1.25


@dataclass
class Verdict:
    status: str  # healthy, slow, fast, or none
    sentences: list[str]
    bands: list[Row] = field(default_factory=list)
    fits: list[Fit] = field(default_factory=list)  # the causes that fit, from the best

    def causes(self) -> list[Row]:
        best = equally_good(self.fits)
        return [
            {
                "name": each.cause.name,
                "cause": each.cause.words,
                "misfit": round(each.misfit, 3),
                "among_best": each in best,
                "flags": " ".join(f"--set {shlex.quote(f'{k}={as_typed(v)}')}" for k, v in each.cause.keys.items()),
            }
            for each in self.fits
        ]

    def as_json(self) -> dict[str, Any]:
        best = [{"size_bytes": size, "time_us": time} for fit in self.fits[:1] for size, time in fit.times.items()]
        about = {"status": self.status, "sentences": self.sentences}
        return about | {"bands": self.bands, "causes": self.causes(), "best_fit": best}


def judge(
    sweep: Sweep, comparison: Comparison, expected: Times, logged: Times, on_search: Callable[[], None] = lambda: None
) -> Verdict:
    """Judges the `logged` times against the `expected` ones of the same sizes."""
    algorithm = str(sweep.overrides.get("traffic.perf.algorithm", sweep.algorithm))
    for is_so, reason in (
        (algorithm.lower() != "nccl", "the log is NCCL's, and this run used another algorithm"),
        (not comparison.is_placed, "the ranks are not placed as in the log"),
        (not logged, "none of the log's sizes was run"),
    ):
        if is_so:
            return Verdict("none", [f"There is no verdict, since {reason}."])
    fabric = fabric_of(sweep.source, sweep.overrides)
    server_of = {gpu: place // fabric.settings.gpus_per_server for place, gpu in enumerate(fabric.layout.gpus)}
    servers = len({server_of[gpu] for gpu in sweep.groups[0]})
    bands = list(_bands(sweep, servers, fabric.settings.server.preset, expected, logged))
    status = next((word for word in ("slow", "fast") if any(band["status"] == word for band in bands)), "healthy")
    verdict = Verdict(status, [_headline(status, bands, comparison.is_guessed)], bands)
    if wrong := [row.size for row in comparison.test.rows if row.wrong]:
        verdict.sentences.append(f"The log reports wrong results, first at {wrong[0]} B. That is a fault at any speed.")
    if bands[-1]["band"] != BANDS[-1].name:
        verdict.sentences.append("These sizes are too small to show the full bandwidth; run nccl-tests with -e 8G.")
    verdict.sentences += signs_in(comparison.seen)
    if status == "slow" and comparison.seen.has_nvls is False and _counts_on_nvls(sweep, fabric.settings):
        verdict.sentences.append(
            "NCCL's debug lines show that NVLS is not available, and the scenario counts on it. "
            "If the servers have no NVSwitch, give --set server.reduction=false, and compare again."
        )
    try:
        fitter = Fitter(sweep, expected, logged)
    except InputError:
        verdict.sentences += ["No causes were tried, since the flow model cannot run this scenario."] * (
            status != "healthy"
        )
        return verdict
    verdict.sentences += _costs(fitter, comparison)
    if status != "healthy":
        on_search()
        fits = fitter.rank(status == "slow", lambda cause: not ruled_out(comparison.seen, cause))
        verdict.fits = [each for each in fits if each.fits]
        verdict.sentences += _about_causes(fits, comparison.is_guessed)
    return verdict


def _counts_on_nvls(sweep: Sweep, settings: Settings) -> bool:
    return sweep.kind == "allreduce" and settings.server.reduction and settings.nccl.nvls_enable


def _bands(sweep: Sweep, servers: int, preset: str, expected: Times, logged: Times) -> Iterator[Row]:
    factor = bus_factor(sweep.kind, len(sweep.groups[0])) / 1000
    for band, sizes in by_band(list(logged)).items():
        ratio, limit = median(logged[size] / expected[size] for size in sizes), band.limit(servers, preset)
        # The model's own errors make a log look faster about as often, but only hardware makes it much faster.
        is_fast = band.shows_bandwidth and max(logged) in sizes and ratio < 1 / (limit * _FAST_MARGIN)
        yield {
            "band": band.name,
            "sizes": len(sizes),
            "log_busbw_GBps": round(median(factor * size / logged[size] for size in sizes), 3),
            "busbw_GBps": round(median(factor * size / expected[size] for size in sizes), 3),
            "time_ratio": round(ratio, 3),
            "healthy_up_to": limit,
            "status": "slow" if ratio > limit else "fast" if is_fast else "healthy",
        }


def _sizes_of(band: Row) -> str:
    return next(each.sizes for each in BANDS if each.name == band["band"])


def _headline(status: str, bands: list[Row], is_guessed: bool) -> str:
    hardware = "the assumed hardware" if is_guessed else "the scenario's hardware"
    odd = [band for band in bands if band["status"] == status]
    band = odd[-1]
    share = 1 / band["time_ratio"] - 1
    gap = f"{abs(share):.0%} {'above' if share > 0 else 'below'}" if abs(share) >= 0.005 else "just"
    figures = f"at sizes {_sizes_of(band)}, it is {gap} what {hardware} should give"
    if band["log_busbw_GBps"] >= 1:
        figures += f" (a bus bandwidth of {band['log_busbw_GBps']:.1f} GB/s against {band['busbw_GBps']:.1f})"
    if status == "healthy":
        return f"The cluster looks healthy: {figures}. Every band is within the range of healthy clusters."
    if status == "fast":
        return f"The cluster is faster than expected, so its hardware is probably not as described: {figures}."
    others = " and ".join(f"{1 - 1 / each['time_ratio']:.0%} below at sizes {_sizes_of(each)}" for each in odd[-2::-1])
    has_bandwidth = bands[-1]["band"] == BANDS[-1].name and bands[-1]["status"] == "healthy"
    opening = (
        "The cluster reaches its bandwidth, but is slow at smaller sizes" if has_bandwidth else "The cluster is slow"
    )
    return f"{opening}: {figures}." + f" It is {others}." * bool(others)


def _costs(fitter: Fitter, comparison: Comparison) -> Iterator[str]:
    """Yields what each setting that was taken from the log costs, since the verdict has allowed for it."""
    size = max(fitter.logged)
    with_all = fitter.sweep.flow_time_us(size) if comparison.limits else None
    for key, shown in comparison.limits.items():
        others = {name: value for name, value in fitter.sweep.overrides.items() if name != key}
        try:
            without = replace(fitter.sweep, overrides=others).flow_time_us(size)
        except InputError:
            continue
        if with_all and without and without < 0.9 * with_all:
            yield (
                f"The log shows {shown}, which the verdict allows for. "
                f"That alone costs {1 - without / with_all:.0%} of the bandwidth at the largest size."
            )


def _about_causes(fits: list[Fit], is_guessed: bool) -> Iterator[str]:
    best = equally_good(fits)
    if not best:
        yield "No single cause that was tried gives this curve. There may be several, or one that is not modelled."
        if fits:
            yield f"The nearest is that {fits[0].cause.words}."
    elif len(best) == 1:
        yield f"The single cause that fits best is that {best[0].cause.words}."
    else:
        yield f"These single causes fit about equally well: {'; '.join(each.cause.words for each in best)}."
    if is_guessed and any(each.cause.name in ("link-rate", "nics") for each in best):
        yield "If the servers were built with such NICs, give --set topology.rate or server.nics, and compare again."
    if any(each.cause.name in ("slow-link", "gpudirect-on-one") for each in best):
        yield "Tests on pairs of servers would show whether one server is at fault."
