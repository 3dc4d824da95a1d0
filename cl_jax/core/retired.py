"""Settings of methods that a stored model or result may lack, or may have from an old release."""

from collections.abc import Mapping
from typing import Any


def method_settings(method: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Gives a stored `method` section as it is spelt today, and its settings that are gone."""
    settings, retired = dict(method), {}
    if settings["name"] == "finetune":
        settings.setdefault("head_epochs", 0)
    only_reading = {"conpl": True, "sckd": False}.get(settings["name"])
    if only_reading is not None and settings.pop("as_released", only_reading) != only_reading:
        retired["as_released"] = not only_reading
    if settings.pop("fresh_markers", False):
        retired["fresh_markers"] = True
    return settings, retired
