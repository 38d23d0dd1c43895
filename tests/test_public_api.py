"""The public names of ``bidsapp``."""

import re
import subprocess
import sys

import bidsapp
from tests.helpers import ROOT


def test_import_is_lazy_and_the_stub_lists_every_name():
    script = "import sys, bidsapp; print({'numpy', 'sklearn', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).strip() == b"set()"
    stub_names = re.findall(r" as (\w+)", (ROOT / "bidsapp/__init__.pyi").read_text())
    assert sorted(stub_names) == sorted(bidsapp.__all__)
    assert [getattr(bidsapp, name).__name__ for name in bidsapp.__all__] == bidsapp.__all__
