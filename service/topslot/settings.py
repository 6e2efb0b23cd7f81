"""The service's settings. Each is an option of `topslot serve` and a TOPSLOT_* variable."""

import os
from pathlib import Path
from typing import Self

from pydantic import Field, SecretStr, model_validator
from pydantic_settings import BaseSettings, SettingsConfigDict

from topslot.cpus import cpu_limit


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TOPSLOT_", env_ignore_empty=True, frozen=True, allow_inf_nan=False)

    models: Path
    host: str = "127.0.0.1"
    port: int = Field(8000, ge=0, le=65535)
    workers: int = Field(default_factory=cpu_limit, ge=1)
    api_key: SecretStr | None = None
    max_candidates: int = Field(10_000, ge=2)
    max_body_bytes: int = Field(16 << 20, ge=1)
    max_wait_ms: float = Field(50, gt=0)
    read_timeout_seconds: float = Field(10, gt=0)
    keep_alive_seconds: int = Field(620, ge=1)
    drain_seconds: int = Field(1, ge=0)
    shadow: str | None = None
    shadow_share: float = Field(0.05, gt=0, le=1)
    explore: float = Field(0, ge=0, le=1)
    decision_log: Path | None = None
    decision_log_bytes: int = Field(256 << 20, ge=1)

    @model_validator(mode="after")
    def _refuse_an_empty_key(self) -> Self:
        if os.environ.get("TOPSLOT_API_KEY") == "":
            raise ValueError("TOPSLOT_API_KEY is set but empty, which would leave the service open")
        return self
