"""The service's settings. Each is an option of `topslot serve` and a TOPSLOT_* variable."""

import math
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter
from cyclopts.types import NonNegativeInt, Port, PositiveInt
from cyclopts.validators import Number

from topslot.cpus import cpu_limit
from topslot.errors import ConfigError

Duration = Annotated[float, Parameter(validator=Number(gt=0, lt=math.inf))]
Share = Annotated[float, Parameter(validator=Number(gte=0, lte=1))]


@dataclass(frozen=True)
class Settings:
    """What `topslot serve` was told. The command line checks the values, and shows the docstrings as its help."""

    models: Path
    """The folder of model versions."""
    host: str = "127.0.0.1"
    """The address to listen on."""
    port: Port = 8000
    """The port to listen on."""
    grpc_port: Port | None = None
    """A port for the Open Inference Protocol over gRPC, which needs the `grpc` extra."""
    workers: PositiveInt = field(default_factory=cpu_limit)
    """Serving processes; by default one for each core that the container allows."""
    max_candidates: Annotated[int, Parameter(validator=Number(gte=2))] = 10_000
    """The most candidates in a request."""
    max_tokens: PositiveInt = 1_000_000
    """The most tokens in all of a request's lists and texts."""
    max_floats: PositiveInt = 2_000_000
    """The most floats in all of a request's vectors."""
    max_explained: PositiveInt = 100
    """The most candidates in a request to /explain."""
    max_body_bytes: PositiveInt = 16 << 20
    """The largest request body."""
    max_wait_ms: Duration = 50
    """How long a request may queue in a worker before it gets a 503."""
    read_timeout_seconds: Duration = 10
    """How long a client may take to send a request."""
    keep_alive_seconds: PositiveInt = 620
    """How long an idle connection stays open; keep it above the proxy's."""
    connection_age_seconds: PositiveInt = 60
    """After this long a connection is closed with its next answer, so that new replicas get traffic."""
    drain_seconds: NonNegativeInt = 1
    """How long to go on answering after SIGTERM."""
    shadow: str | None = None
    """A version that also scores a share of the traffic, for metrics only."""
    shadow_share: Annotated[float, Parameter(validator=Number(gt=0, lte=1))] = 0.05
    """That share."""
    explore: Share = 0
    """The share of /rank pages that is filled at random."""
    decision_log: Path | None = None
    """A folder in which to record every decision."""
    decision_log_bytes: PositiveInt = 256 << 20
    """The size at which a decision file is rotated."""


def api_key() -> bytes | None:
    """The key that clients must send. It is a variable only, since options show in the process list."""
    key = os.environ.get("TOPSLOT_API_KEY")
    if key is None:
        return None
    if not key.strip():
        raise ConfigError("TOPSLOT_API_KEY is set but empty, which would leave the service open")
    return key.strip().encode()  # `echo` ends a Secret with a newline, which no header can hold
