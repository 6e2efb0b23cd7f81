"""Simulated users: each click model, set to plausible parameters."""

import torch

from topslot.errors import ConfigError
from topslot_training.stats.click_models import CLICK_MODELS, ClickModel


def make_users(name: str, slots: int, decay: float) -> ClickModel:
    """Where examination depends on the slot alone, that of position k is about k^-decay."""
    if name not in CLICK_MODELS:
        raise ConfigError(f"users must be one of {', '.join(CLICK_MODELS)}")
    log_curve = -decay * torch.arange(1.0, slots + 1).log() * (1 - 0.3 / torch.arange(1.0, slots + 1))
    distance = torch.arange(slots)[:, None] - torch.arange(slots) + 1.0  # from the last click
    parameters: dict[str, dict[str, torch.Tensor]] = {
        "mixture": {"by_merit": torch.tensor(0.6).logit(), "blind": (0.4 * (3 * log_curve).exp()).logit()[:, None]},
        "examination": {"log_examination": log_curve[1:, None]},
        "logistic": {"shift": log_curve[1:, None]},
        "dcm": {"resumes": torch.linspace(0.6, 0.2, slots).logit()[:, None]},
        "dbn": {"perseveres": torch.tensor(0.75).logit()},
        "ubm": {
            "log_unclicked": log_curve[1:],
            "log_change": -decay * distance.clamp(min=1).log() - log_curve[:, None] - 0.1,
        },
    }
    users = CLICK_MODELS[name](slots)
    users.load_state_dict(parameters.get(name, {}))
    return users
