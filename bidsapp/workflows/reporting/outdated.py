"""Find results whose inputs the participant level has since replaced. Reports omit them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from bidsapp.engine.job_records import InputFile, JobRecord
from bidsapp.io import files
from bidsapp.io.derivatives import get_sidecar_path
from bidsapp.workflows.activation.outputs import ALIGNED_MAPS
from bidsapp.workflows.participant.outputs import QUALITY

_RUN_SUFFIXES = ("_timeseries.tsv", "_summary.npz", "_estimates.npz")


def find_outdated_records(
    records: Sequence[JobRecord], subjects: Iterable[str], known_outdated: Sequence[JobRecord]
) -> list[JobRecord]:
    """Return ``known_outdated``, and the ``records`` that transitively depend on outdated files.

    Those are the outputs of ``known_outdated``, and the replaced outputs of ``subjects``.
    """
    current_files, prefixes = _list_outputs(records), {f"sub-{label}" for label in subjects}
    candidates = [(r, set(r.cache_key.inputs)) for r in records if not r.get_paths(QUALITY)]
    stale_files = _list_outputs(known_outdated) | {
        file
        for record, inputs in candidates
        for file in _select_participant_outputs(record, inputs - current_files)
        if file.name.partition("_")[0] in prefixes
    }
    outdated = list(known_outdated)
    while dependants := [record for record, inputs in candidates if inputs & stale_files]:
        candidates = [(record, inputs) for record, inputs in candidates if not inputs & stale_files]
        outdated, stale_files = outdated + dependants, _list_outputs(dependants)
    return outdated


def _list_outputs(records: Iterable[JobRecord]) -> set[InputFile]:
    """Return the outputs as they appear in the cache keys of the jobs that read them."""
    outputs = (output for record in records for output in record.outputs)
    return {InputFile(output.path.rpartition("/")[2], output.digest) for output in outputs}


def _select_participant_outputs(record: JobRecord, inputs: set[InputFile]) -> set[InputFile]:
    """The input dataset's z-maps can have the same names, so only the sidecars identify ours."""
    sidecars = filter(Path.is_file, map(get_sidecar_path, record.get_paths(ALIGNED_MAPS)))
    sources = [uri for path in sidecars if inputs for uri in files.read_json(path)["Sources"]]
    map_names = {uri.rpartition("/")[2] for uri in sources if uri.startswith("bids::sub-")}
    return {file for file in inputs if file.name in map_names or file.name.endswith(_RUN_SUFFIXES)}
