"""A run that resumes must be the checkpoint's run, though its rate and its decay may be new."""

from collections.abc import Mapping
from typing import Any

from ..inference.model_file import Description


def require_same_model(stored: Description, present: Description) -> None:
    """Refuse a checkpoint that was trained on other labels, or as another model."""
    if stored.units.keys() != present.units.keys():
        raise ValueError(
            f"the run was begun on {', '.join(stored.units)}, and cannot go on with "
            f"{', '.join(present.units)}. A loss weight may change, but not from or "
            "to 0; for that, fine-tune the run with task.pretrained"
        )
    for field in ("architecture", "cutoff", "distance_unit", "units"):
        before, now = getattr(stored, field), getattr(present, field)
        if before != now:
            raise ValueError(
                f"the checkpoint was trained with another {field}: {before}, not {now}. "
                "Leave out what was typed anew, or choose another run.id"
            )


def apply_new_settings(checkpoint: dict[str, Any], settings: Mapping[str, Any]) -> None:
    """Put the present rate and decay into the optimiser's state, which has the old ones."""
    before, rate = checkpoint.get("initial_lr"), settings.get("lr")
    others = {name: value for name, value in settings.items() if name not in ("lr", "fused")}
    for state in checkpoint.get("optimizer_states", ()):
        for group in state["param_groups"]:
            group |= {name: value for name, value in others.items() if name in group}
            if before and rate is not None and rate != before:
                group["lr"] *= rate / before
