"""`hotset report --gpu-memory`: what training would hold, and the largest hot set that fits."""

from hotset.pipeline.commands.finished import open_finished
from hotset.pipeline.options import PlanOptions, taking
from hotset.pipeline.report.plan import Plan, plan_for
from hotset.pipeline.settings import parse_size


@taking(PlanOptions)
def plan(options: PlanOptions) -> Plan:
    """The largest hot set for `ranks` GPUs of `gpu_memory` each. The other options are those of `hotset-train fit`.

    It reads only the manifest and the report. If no hot set fits, a `SettingsError` names the least GPU that does.
    """
    finished = open_finished(options.dataset)
    gpu_bytes = parse_size("--gpu-memory", options.gpu_memory, "24GiB")
    return plan_for(finished.manifest, finished.coverage, gpu_bytes, options)
