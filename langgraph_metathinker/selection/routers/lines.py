"""The linear functions that a router's file is made of."""

from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from langgraph_metathinker.vocabulary import Record

Number = Annotated[float, Field(strict=True, ge=-1e12, le=1e12)]
Cost = Annotated[Number, Field(ge=0)]
Vector = NDArray[np.float64]


class Line(Record):
    """A linear function of a list of features. With no weights it is a constant."""

    bias: Number
    weights: tuple[Number, ...] = ()

    def at(self, features: Vector) -> float:
        return self.bias + (float(features @ self.weights) if self.weights else 0)


def sigmoid(log_odds: Vector) -> Vector:
    return np.asarray((1 + np.tanh(log_odds / 2)) / 2)
