"""The parts of pybids that statecast uses, importable by a user without a home directory."""

import os

from bidsapp.core.environment import set_environment

# pybids looks for its configuration there as it is imported, and raises if there is none.
with set_environment({"HOME": os.environ.get("HOME") or "/nonexistent"}):
    from bids.layout import Config, Entity, parse_file_entities

__all__ = ["Config", "Entity", "parse_file_entities"]
