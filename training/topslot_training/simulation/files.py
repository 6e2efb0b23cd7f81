"""Writing a simulation."""

import json
from pathlib import Path

import polars as pl

from topslot.errors import ConfigError


def write_files(
    folder: Path, frames: dict[str, pl.DataFrame], config: str, truth: object, prefix: str = ""
) -> list[str]:
    """Write each frame as Parquet, with the config and the truth, never over an existing file. Returns the names."""
    texts = {f"{prefix}config.toml": config, f"{prefix}truth.json": json.dumps(truth, indent=2)}
    tables = {f"{prefix}{name}.parquet": frame for name, frame in frames.items()}
    names = [*tables, *texts]
    if taken := [name for name in names if (folder / name).exists()]:
        raise ConfigError(f"{folder / taken[0]} exists: choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    for name, frame in tables.items():
        frame.write_parquet(folder / name)
    for name, text in texts.items():
        (folder / name).write_text(text)
    return names
