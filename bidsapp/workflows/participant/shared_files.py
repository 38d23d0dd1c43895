"""Outputs that belong to no subject: the atlas, and the user's AROMA masks.

Every job of a job array writes the same bytes, so these have no job record and no lock.
"""

from pathlib import Path

from bidsapp.core.data import Parcellation
from bidsapp.core.space import Grayordinates, Parcels
from bidsapp.io import atlases, files, parcel_tables, user_files
from bidsapp.io.derivatives import get_sidecar_path, write_output
from bidsapp.io.output_specs import OutputSpec
from bidsapp.workflows.participant.outputs import ATLAS_TABLE, get_atlas_specs
from bidsapp.workflows.participant.preprocessing import MASK_FILES, get_mask_directory


def publish_atlas(output_dir: Path, atlas: Parcellation) -> None:
    """Write the image and the parcel table of ``atlas`` into ``output_dir``."""
    image_spec, table_spec = get_atlas_specs(isinstance(atlas.locations, Grayordinates))
    path = output_dir / image_spec.template.format(atlas=atlas.name)
    atlases.write_atlas(path, atlas)  # It shares the table's sidecar.
    files.remove_partial_files([path])
    publish_parcels(output_dir, atlas.name, atlas.parcels, table_spec)


def publish_parcels(
    output_dir: Path, atlas_name: str, parcels: Parcels, spec: OutputSpec = ATLAS_TABLE
) -> None:
    """Write the ``parcels`` of ``atlas_name`` into ``output_dir``, as a table of type ``spec``."""
    path = output_dir / spec.template.format(atlas=atlas_name)
    with user_files.back_up_on_change(path, output_dir / "logs"):
        write_output(path, spec, parcel_tables.to_table(parcels), {})
    files.remove_partial_files([path, get_sidecar_path(path)])


def publish_aroma_masks(output_dir: Path, source: Path, digests: list[str]) -> None:
    """Copy the masks with ``digests`` from the directory ``source`` into ``output_dir``.

    Models include the masks, so the group level needs them even if the originals have moved.
    """
    for name in MASK_FILES:
        files.copy_file(source / name, get_mask_directory(output_dir, digests) / name)
