"""Marquet on a Ray cluster: a predictor for Ray Data, and an application for Ray Serve. It needs marquet[ray]."""

from marquet.ray.data import Predictor, SharedModel
from marquet.ray.server import Limits, application

__all__ = ["Limits", "Predictor", "SharedModel", "application"]
