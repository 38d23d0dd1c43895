"""The peer for raw input: the same preprocessing as a script of ANTs commands, on one thread.

The registration parameters are those of ANTsPy's ``SyN``, ``Rigid`` and ``BOLDRigid``.
Run as ``python -m benchmarks.raw.ants_peer T1W BOLD DIRECTORY``, with ANTs on ``PATH``.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import nibabel
from nilearn import datasets

_LINEAR_SCHEDULE = "-c 2100x1200x1200x0 -s 3x2x1x0 -f 4x2x2x1"
COMMANDS = {
    "N4": [
        "ResampleImageBySpacing 3 t1w.nii.gz t1w_small.nii 1.5 1.5 1.5 1",
        "N4BiasFieldCorrection -d 3 -i t1w_small.nii -s 4 -c [50x50x50x50,1e-7] -o t1w_n4.nii",
    ],
    "SyN": [
        "antsRegistration -d 3 --float 1 --random-seed 1 -r [template.nii,t1w_n4.nii,1] "
        f"-m Mattes[template.nii,t1w_n4.nii,1,32,Regular,0.2] -t Rigid[0.25] {_LINEAR_SCHEDULE} "
        "-x [NULL,NULL] "
        f"-m Mattes[template.nii,t1w_n4.nii,1,32,Regular,0.2] -t Affine[0.25] {_LINEAR_SCHEDULE} "
        "-x [mask.nii,NULL] "
        "-m Mattes[template.nii,t1w_n4.nii,1,32] -t SyN[0.2,3,0] -c [40x20x0,1e-7,8] -s 2x1x0 "
        "-f 4x2x1 -x [mask.nii,NULL] -o [syn,t1w_template.nii]"
    ],
    "Motion": [
        "antsMotionCorr -d 3 -a bold.nii.gz -o reference.nii",
        "ImageMath 4 volume.nii TimeSeriesDisassemble bold.nii.gz",
        "antsRegistration -d 3 --float 1 --random-seed 1 -t Rigid[0.25] -c 100x20 -s 1x0 -f 2x1 "
        "-m Mattes[reference.nii,{volume},1,32,Regular,0.2] -o [motion,realigned_{volume}]",
        "ImageMath 4 realigned.nii TimeSeriesAssemble 1 0 {realigned}",
    ],
    "Coregistration": [
        "antsRegistration -d 3 --float 1 --random-seed 1 -r [t1w_n4.nii,reference.nii,1] "
        f"-m Mattes[t1w_n4.nii,reference.nii,1,32,Regular,0.2] -t Rigid[0.25] {_LINEAR_SCHEDULE} "
        "-o rigid"
    ],
    "Resampling": [
        "antsApplyTransforms -d 3 -e 3 --float 1 -i realigned.nii -r template.nii -n BSpline "
        "-t syn1Warp.nii.gz -t syn0GenericAffine.mat -t rigid0GenericAffine.mat -o "
        "bold_template.nii"
    ],
}


def run_script(t1w: Path, bold: Path, directory: Path) -> dict[str, float]:
    """Preprocess ``t1w`` and ``bold`` in the new ``directory``; return CPU seconds by step."""
    directory.mkdir(parents=True)
    (directory / "t1w.nii.gz").symlink_to(t1w.resolve())
    (directory / "bold.nii.gz").symlink_to(bold.resolve())
    nibabel.save(datasets.load_mni152_template(2), directory / "template.nii")
    nibabel.save(datasets.load_mni152_brain_mask(2), directory / "mask.nii")
    environment, seconds = os.environ | {"ITK_GLOBAL_DEFAULT_NUMBER_OF_THREADS": "1"}, {}
    for step, commands in COMMANDS.items():
        start = os.times()
        for command in commands:
            for arguments in _expand_command(command, directory):
                subprocess.run(arguments, cwd=directory, env=environment, check=True)
        end = os.times()
        seconds[step] = sum(end[2:4]) - sum(start[2:4])
    (directory / "seconds.json").write_text(json.dumps(seconds))
    return seconds


def _expand_command(command: str, directory: Path) -> list[list[str]]:
    """As in ANTsPy, each volume gets a call of its own. ``antsMotionCorr`` is slower."""
    volumes = sorted(path.name for path in directory.glob("volume*.nii"))
    realigned = " ".join(f"realigned_{name}" for name in volumes)
    names = volumes if "{volume}" in command else [""]
    return [command.format(volume=name, realigned=realigned).split() for name in names]


if __name__ == "__main__":
    print(run_script(*map(Path, sys.argv[1:])))
