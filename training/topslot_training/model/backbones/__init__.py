"""The deep layers of Base and Prediction."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor, nn

from topslot_training.model.layers import ParameterGroup


class Backbone(nn.Module, ABC):
    """Built from its input's `Part`s and the config's `hidden` sizes."""

    width: int
    """Of what `base` gives."""

    @abstractmethod
    def base(self, parts: Sequence[Tensor | None], steer: Tensor | None) -> Tensor:
        """The deep half of Z_A, as [row, width]. A part that is None counts as zeros, and one of one row as all rows.

        `steer`, if given, is [row, hidden[0]] and is added to the first layer.
        """

    @abstractmethod
    def prediction(self, deep: Tensor) -> Tensor:
        """A correction to the wide logit, as [row, 1]. It must start at zero."""

    @abstractmethod
    def parameter_groups(self) -> list[ParameterGroup]:
        """The parameters that are to be shrunk."""

    @abstractmethod
    def prune(self, limits: Sequence[Tensor | None], tolerance: float) -> list[int]:
        """Remove whatever cannot move the prediction by `tolerance`, and return the layers' widths.

        `limits` bounds the size of each column of each part.
        """
