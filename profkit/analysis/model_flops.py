"""The FLOPs of a typical step, and their share of the device's peak."""

import numpy as np

from profkit.enrich.categories import category_of
from profkit.enrich.roofline import roofline_of
from profkit.enrich.step_times import step_times
from profkit.enrich.steps import steps_of
from profkit.enrich.work.operators import WITH_FLOPS
from profkit.model.arrays import lookup, sum_by
from profkit.model.groups import Groups
from profkit.model.kinds import among
from profkit.model.trace import Trace
from profkit.model.units import flops_text

_WORTH_SAYING = 0.01  # of the time in products, convolutions and attention


def model_flops(trace: Trace) -> list[str]:
    """One line, or none if the trace does not tell any FLOPs."""
    if not any("shapes" in details or "flops" in details for details in trace.details):
        return []
    line, times = roofline_of(trace), step_times(trace)
    calls, of_device = line.work.calls, line.work.of_device
    in_steps = lookup(times.counted, times.of_work, False)
    known = (sum_by(of_device, in_steps, len(calls.host)) > 0) & (calls.flops > 0)
    if not known.any() or not (elapsed := int(times.step_ns[times.counted].sum())):
        return []
    unknown = in_steps & among(category_of(trace), WITH_FLOPS)
    missing = trace.work_ns[unknown & ~lookup(calls.flops >= 0, of_device, False)].sum()
    missing_share = missing / max(missing + calls.time_ns[known].sum(), 1)

    flops = calls.flops[known].sum(dtype=np.float64)
    available = elapsed * len(Groups(calls.device[known]))
    share = (calls.flops[known] / (1000 * line.peak_tflops[known])).sum() / available
    amount = flops_text(flops / times.counted.sum()) + " a step" * bool(len(steps_of(trace)))
    if np.isnan(share):
        amount += f", at {flops_text(flops / available * 1e9)}/s"
    else:
        amount += f", {f'{share:.1%}' if share >= 0.0005 else 'under 0.1%'} of the peak"
    if missing_share < _WORTH_SAYING:
        return [f"Model FLOPs: {amount}."]
    return [
        f"Known model FLOPs: {amount}. The trace does not tell those of {missing_share:.0%} "
        "of the time in products, convolutions and attention."
    ]
