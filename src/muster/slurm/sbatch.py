"""`sbatch`."""

import os

from muster.client.admin import AdminClient
from muster.errors import BadInput, MusterError, Refused
from muster.model.api import jobs as api
from muster.model.states import Reason
from muster.slurm.messages import say
from muster.slurm.submitting import options as known
from muster.slurm.submitting import scripts, variables
from muster.slurm.submitting.job import Job


def run(client: AdminClient, arguments: list[str]) -> int:
    given, words = known.parse("sbatch", arguments)
    if "help" in given:
        return known.show_help("sbatch", "[SCRIPT [ARGUMENT...]]")
    if "wrap" in given and words:
        raise BadInput("Script arguments not permitted with --wrap option")
    path = scripts.find(words[0]) if words else None
    script = f"#!/bin/sh\n{given['wrap']}\n" if "wrap" in given else scripts.read(path)
    from_variables = variables.options_for("sbatch")
    ignores_pbs = "ignore-pbs" in from_variables | given
    in_script = {} if "wrap" in given else scripts.directives(script, ignores_pbs=ignores_pbs)
    options = known.combine(in_script, from_variables, given)
    job = Job(client, options, os.path.basename(path or ("wrap" if "wrap" in given else "sbatch")))
    document = job.document(os.path.abspath(path) if path else "", job.files())
    document |= {"script": script, "command": words[1:]}
    if "test-only" in options:
        with job.refusals_in_slurms_words():
            _test(client, document)
        return 0
    try:
        view = job.submit(document)
    except MusterError as error:
        error.message = f"Batch job submission failed: {error.message}"
        raise
    if "quiet" not in options:
        print(
            view.number if "parsable" in options else f"Submitted batch job {view.number}",
            flush=True,
        )
    return _status_of(client, client.wait(view)) if "wait" in options else 0


def _test(client: AdminClient, document: dict[str, object]) -> None:
    (applied,) = client.call(api.APPLY, api.ApplyBody((document,), dry_run=True))
    assert applied.landing
    nodes, message = applied.landing.nodes, applied.landing.message
    if applied.landing.reason == Reason.NEVER_FITS:
        raise Refused(Reason.NEVER_FITS, message)
    say(
        f"Job would start now on nodes {','.join(nodes)}" if nodes else f"Job would wait: {message}"
    )


def _status_of(client: AdminClient, job: api.JobView) -> int:
    """As in Slurm, it is an array's highest, and 1 for a script that did not exit by itself."""
    if job.state == "succeeded":
        return 0
    pages = client.pages(api.INSTANCES, api.InstancesQuery(job=job.id, state="failed"))
    failed = (instance for page in pages for instance in page)
    return max((each.exit_code or 1 for each in failed if each.reason == Reason.EXITED), default=1)
