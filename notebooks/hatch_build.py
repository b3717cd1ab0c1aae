"""Puts `recgap_book` at the top of the wheel. Hatch's `sources` would move it along with the notebooks around it."""

from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SupportPackage(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version != "editable":  # there a copy would hide the source
            build_data["force_include"]["notebooks/recgap_book"] = "recgap_book"
