import bentoml
from network import Network


@bentoml.service(workers=1, metrics={"enabled": False}, logging={"access": {"enabled": False}})
class Scorer:
    def __init__(self):
        self.network = Network()

    @bentoml.api
    async def score(self, context: dict, candidates: dict) -> dict:
        return self.network.score_columns({"context": context, "candidates": candidates})
