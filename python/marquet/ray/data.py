"""Models in Ray's object store, and the predictor for Ray Data."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import ray

from marquet.model import Model, Options, compile, load


class SharedModel:
    """A model file with its weights and options, which any node can load without a shared file system."""

    def __init__(self, path: str | os.PathLike[str], device: str = "auto", **options: Unpack[Options]) -> None:
        self.device, self.options = device, options
        with tempfile.TemporaryDirectory() as folder:
            # This node may lack the device, and every node has the reference.
            compile(path, Path(folder, "model.marquet"), "reference")
            self._contents = ray.put(Path(folder, "model.marquet").read_bytes())

    def load(self) -> Model:
        """In an actor, the default number of threads is that of the cores which Ray gave it."""
        cores = int(ray.get_runtime_context().get_assigned_resources().get("CPU", 0))
        options: Options = {**self.options, "threads": self.options.get("threads") or cores}
        return load(ray.get(self._contents), self.device, **options)


class Predictor:
    """For `Dataset.map_batches`. It reads the columns named like the model's inputs, and adds its outputs."""

    def __init__(self, model: SharedModel) -> None:
        self.model = model.load()

    def __call__(self, batch: Mapping[str, np.ndarray[Any, Any]]) -> dict[str, Any]:
        inputs = {port.name: batch[port.name] for port in self.model.inputs if port.name in batch}
        return {**batch, **self.model.run(inputs)}
