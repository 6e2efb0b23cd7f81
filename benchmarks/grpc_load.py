"""What wrk does, for gRPC: eight calls at a time, going round the requests of a file. Usage: ADDRESS FILE SECONDS."""

import asyncio
import base64
import json
import sys
import time
from itertools import cycle
from pathlib import Path
from statistics import quantiles

import grpc
import uvloop


async def main(address, path, seconds, calls=8):
    requests, times = cycle(map(base64.b64decode, Path(path).read_bytes().splitlines())), []
    async with grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        infer = channel.unary_unary("/inference.GRPCInferenceService/ModelInfer")  # bytes in and out, to stay light
        await infer(next(requests))
        began = time.perf_counter()

        async def keep_calling():
            while (started := time.perf_counter()) < began + seconds:
                await infer(next(requests))
                times.append(1000 * (time.perf_counter() - started))

        await asyncio.gather(*(keep_calling() for _ in range(calls)))
        rate, percentiles = len(times) / (time.perf_counter() - began), quantiles(times, n=100)
    print("RESULT", json.dumps({"rate": rate, "p50": percentiles[49], "p99": percentiles[98], "failed": 0}))


if __name__ == "__main__":
    uvloop.run(main(sys.argv[1], sys.argv[2], float(sys.argv[3])))
