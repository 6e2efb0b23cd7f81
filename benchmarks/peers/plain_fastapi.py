"""FastAPI as its tutorial has it: pydantic models and an async handler."""

from fastapi import FastAPI
from network import Network
from pydantic import BaseModel


class Candidate(BaseModel):
    id: str
    features: dict[str, str | float]


class Request(BaseModel):
    context: dict[str, str]
    candidates: list[Candidate]


class Score(BaseModel):
    id: str
    pctr: float


class Response(BaseModel):
    scores: list[Score]


network = Network()


def predict(context, ads):
    columns = [[ad[name] for ad in ads] for name in network.candidate]
    numbers = [[ad[name] for name in network.numbers] for ad in ads]
    return network.score([context[name] for name in network.context], columns, numbers)


app = FastAPI()


@app.post("/score")
async def score(request: Request) -> Response:
    pctr = predict(request.context, [candidate.features for candidate in request.candidates]).tolist()
    return Response(scores=[Score(id=c.id, pctr=p) for c, p in zip(request.candidates, pctr, strict=True)])
