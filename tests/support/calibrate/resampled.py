"""The default for quantiles, and the two bootstraps."""

from functools import partial
from operator import attrgetter

from armwise.stats.resampling.poisson import Resampler

from support import resampling
from support.calibrate.samples import title
from support.calibrate.scoring import Study, judged
from support.resampling import World

QUANTILE, BOOTSTRAP, BUCKETS = "Quantiles", "`bootstrap`", "`buckets`"
RESAMPLES = 500
_UNEQUAL = {"rows": 10, "size_spread": 1.0, "correlation": 0.8}
_ADDITIVE = {"units": 1_000, "rows": 1, "sigma": 0.3, "correlation": 0.98, "blur": 0.05}
_ADDITIVE |= {"adjust": True, "is_additive": True, "lift": 1.0}
_STRONG = "an additive effect, a strong covariate"


def _run(method, world, q, adjust, rng, has_effect):
    effect, lift = resampling.true_change(world, q) if has_effect else (0.0, 0.0)
    rows = (world if has_effect else world.untreated).draw(rng)
    if method == QUANTILE:
        return {method: judged(lambda: resampling.quantile(rows, q, None, adjust), effect, lift)}
    resampler = Resampler(RESAMPLES, (rng.integers(2**32),))
    if q:
        estimate = partial(resampling.quantile, rows, q, resampler, adjust)
    else:
        bucket = rng.integers(resampling.BUCKETS, size=world.units) if method == BUCKETS else None
        estimate = partial(resampling.mean_bootstrap, rows, resampler, adjust, bucket)
    return {method: judged(estimate, effect, lift, attrgetter("percentiles"))}


def _study(method, q, what, adjust=False, lift=0.2, **options):
    world, metric = World(lift=lift, **options), f"q = {q}" if q else "Mean"
    name = title(", ".join(filter(None, [metric, what])), world.units, world.share, lift)
    return Study.of_runs(name, partial(_run, method, world, q, adjust))


STUDIES = [
    _study(QUANTILE, 0.5, "a covariate", adjust=True, units=1_000),
    _study(QUANTILE, 0.9, "", units=4_000, share=0.05),
    _study(QUANTILE, 0.99, "", units=2_000),
    _study(QUANTILE, 0.9, "very unequal units", units=300, **_UNEQUAL),
    _study(QUANTILE, 0.5, "very unequal units", units=60, **_UNEQUAL),
    _study(QUANTILE, 0.5, "steps as large as the noise", step=0.035),
    _study(QUANTILE, 0.5, "whole numbers, at a jump", rows=1, step=1),
    _study(QUANTILE, 0.9, "89.5% zeros", zeros=0.895),
    _study(QUANTILE, 0.5, _STRONG, **_ADDITIVE),
    _study(BOOTSTRAP, None, "a covariate", adjust=True, units=1_000),
    _study(BOOTSTRAP, None, "σ 1.5", units=1_000, share=0.05, sigma=1.5),
    _study(BOOTSTRAP, None, "very unequal units", units=60, **_UNEQUAL),
    _study(BOOTSTRAP, None, "99% zeros", units=1_000, share=0.1, zeros=0.99),
    _study(BOOTSTRAP, 0.5, "", units=200),
    _study(BOOTSTRAP, None, _STRONG, **_ADDITIVE),
    _study(BUCKETS, None, "a covariate", adjust=True, units=6_000, rows=2),
    _study(BUCKETS, None, "σ 2", units=6_000, share=0.05, rows=2, sigma=2),
]
