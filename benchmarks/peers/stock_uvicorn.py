"""topslot's application on uvicorn as it comes: its own HTTP protocol, and nothing that evens out the workers."""

import os
from pathlib import Path

from topslot.server.worker import create_app
from topslot.settings import Settings


def app():
    return create_app(Settings(Path(os.environ["PEER_TOPSLOT_MODELS"]), workers=1), Path(os.environ["PEER_METRICS"]))
