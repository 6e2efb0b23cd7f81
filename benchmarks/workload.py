"""The speed workload: 4 context and 6 candidate categories, 4 numbers, embeddings of 16, layers 256-128-64."""

import base64
import json

import numpy as np
import polars as pl

from harness import TOPSLOT, WORK, timed

CONTEXT = {"user": 0.5, "keyword": 0.1, "country": 50, "device": 3}
CANDIDATE = {"ad": 0.3, "campaign": 0.08, "advertiser": 0.02, "category": 100, "format": 8, "size": 12}
"""A field's ids: a number, or a share of all ids."""
NUMBERS = ["match", "speed", "price", "age"]
WIDE = {"categorical": [f"c{i}" for i in range(26)], "numeric": [f"n{i}" for i in range(10)]}
_FILE_ROWS = 1_000_000


def id_counts(ids):
    return {name: size if size > 1 else max(2, int(size * ids)) for name, size in (CONTEXT | CANDIDATE).items()}


def rows(count, ids=1_000_000, seed=0, start=0):
    """Pages of four. Half of a field's values are spread evenly over its ids, and half favour the first."""
    random, pages = np.random.default_rng([seed, start]), count // 4
    columns, logit = {}, np.full(count, -2.5)
    for field, (name, size) in enumerate(id_counts(ids).items()):
        draws = random.random(pages if name in CONTEXT else count)
        chosen = np.where(random.random(len(draws)) < 0.5, size * draws, size**draws - 1).astype(np.int64)
        chosen = chosen.repeat(count // len(chosen))
        logit += np.random.default_rng(field).normal(0, 0.2, size)[chosen]
        columns[name] = name[:2] + pl.Series(chosen).cast(pl.String)
    numbers = random.normal(size=(4, count)).round(3)
    logit += 0.3 * numbers[0] + 0.3 * np.tanh(2 * numbers[1] * numbers[2]) - 0.15 * numbers[3] ** 2
    position = np.tile([1, 2, 3, 4], pages)
    click = random.random(count) < np.array([0, 1, 0.6, 0.4, 0.28])[position] / (1 + np.exp(-logit))
    page = (start + np.arange(count)) // 4
    return pl.DataFrame(columns | dict(zip(NUMBERS, numbers, strict=True))).with_columns(
        request=page,
        time=1_772_000_000 + page // 10,
        position=position,
        click=click.astype(np.int8),
        conversion=(click & (random.random(count) < 0.1)).astype(np.int8),
        tokens=pl.concat_list("category", "format", "size", "advertiser", "campaign"),
    )


def log(count, ids=1_000_000, first_row=0, ending="parquet"):
    def rows_from(size, start):
        made = rows(size, ids, start=first_row + start)
        return made.drop("tokens") if ending == "csv" else made

    return _written(WORK / f"log-{count}-{ids}-{first_row}-{ending}", count, rows_from, ending)


def wide_log(count):
    return _written(WORK / f"wide-{count}", count, lambda size, start: wide_rows(size, start).drop("true_ctr"))


def _written(folder, count, rows_from, ending="parquet"):
    if not folder.exists():
        folder.mkdir()
        for start in range(0, count, _FILE_ROWS):
            made = rows_from(min(_FILE_ROWS, count - start), start)
            getattr(made, f"write_{ending}")(folder / f"{start:010}.{ending}")
    return folder


def wide_rows(count, start=0):
    """26 categories of 5 to 300,000 ids and 10 numbers, with each row's `true_ctr`: 40 columns with the four parts."""
    random, columns, logit = np.random.default_rng([40, start]), {}, np.full(count, -2.8)
    for field, size in enumerate(np.geomspace(5, 300_000, len(WIDE["categorical"])).astype(int)):
        columns[f"c{field}"] = chosen = (size ** random.random(count) - 0.5).astype(np.int32)
        logit += np.random.default_rng(field).normal(0, 0.15, size)[chosen]
    logit += np.random.default_rng(0).normal(0, 0.3, (200, 200))[columns["c5"], columns["c8"]]
    numbers = random.normal(size=(len(WIDE["numeric"]), count)).round(3)
    logit += 0.3 * numbers[0] + 0.3 * np.tanh(2 * numbers[1] * numbers[2]) - 0.15 * numbers[3] ** 2
    true_ctr, position = 1 / (1 + np.exp(-logit)), np.resize([1, 2, 3, 4], count)
    page = (start + np.arange(count)) // 4
    return pl.DataFrame(columns | dict(zip(WIDE["numeric"], numbers, strict=True))).with_columns(
        request=page,
        time=1_772_000_000 + page // 10,
        position=position,
        click=(random.random(count) < true_ctr * np.array([0, 1, 0.6, 0.4, 0.28])[position]).astype(np.int8),
        true_ctr=true_ctr,
    )


def config(conversions=False, lists=False, narrow=False):
    """A `narrow` network has the default shape."""
    path = WORK / f"config-{conversions}-{lists}-{narrow}.toml"
    parts = ["click", "position", "request", "time", "ad", *["conversion"] * conversions]
    features = {
        "categorical": [*CONTEXT, *CANDIDATE],
        "numeric": NUMBERS,
        "lists": ["tokens"] * lists,
        "context": [*CONTEXT],
    }
    lines = ["[columns]", *(f'{part} = "{part}"' for part in parts)]
    lines += ["[features]", *(f"{key} = {json.dumps(names)}" for key, names in features.items())]
    lines += [] if narrow else ["[network]", "embedding = 16", "hidden = [256, 128, 64]"]
    lines += ["[training]", "epochs = 1", "batch_size = 4096"]
    path.write_text("\n".join(lines))
    return path


def model(count=1_000_000, ids=1_000_000, **options):
    folder = WORK / "-".join(["model", str(count), str(ids), *options])
    if not (folder / "current").exists():
        timed([*TOPSLOT, "train", log(count, ids), "--config", config(**options), "--models", folder])
    return folder


def requests(candidates, ids=1_000_000, lists=False):
    """Many different requests, each as a context and a frame of candidates."""
    count = min(2000, max(200, 50_000 // candidates))
    frame = rows(count * candidates, ids, seed=1).with_columns(bid=(pl.col("price").abs() + 0.1).round(2))
    for part in frame.iter_slices(candidates):
        yield (part.select(*CONTEXT).row(0, named=True), part.select(*CANDIDATE, *NUMBERS, *["tokens"] * lists, "bid"))


def as_columns(context, ads, bids=False):
    columns = ads.to_dict(as_series=False)
    bid = columns.pop("bid")
    return {
        "context": context,
        "candidates": {"id": list(map(str, range(len(ads)))), "features": columns} | ({"bid": bid} if bids else {}),
    }


def as_rows(context, ads, bids=False):
    candidates = [{"id": str(i), "bid": ad.pop("bid"), "features": ad} for i, ad in enumerate(ads.to_dicts())]
    return {
        "context": context,
        "candidates": [c if bids else {"id": c["id"], "features": c["features"]} for c in candidates],
    }


def as_tensors(context, ads, bids=False):
    """The V2 inference protocol, which MLServer speaks."""
    tensors = [
        ("context", "BYTES", [len(CONTEXT)], list(context.values())),
        ("candidates", "BYTES", [len(CANDIDATE), len(ads)], [value for name in CANDIDATE for value in ads[name]]),
        ("numbers", "FP32", [len(ads), len(NUMBERS)], ads[NUMBERS].to_numpy().ravel().tolist()),
    ]
    return {"inputs": [dict(zip(["name", "datatype", "shape", "data"], tensor, strict=True)) for tensor in tensors]}


def as_inputs(context, ads, bids=False):
    """The same protocol as topslot takes it: an input for each feature."""
    inputs = [{"name": name, "datatype": "BYTES", "shape": [1], "data": [value]} for name, value in context.items()]
    for names, datatype in ((CANDIDATE, "BYTES"), (NUMBERS, "FP32")):
        inputs += [{"name": n, "datatype": datatype, "shape": [len(ads)], "data": ads[n].to_list()} for n in names]
    return {"inputs": inputs}


def _for_grpc(body):
    """With typed contents, which both servers read faster than raw bytes."""
    from open_inference.grpc.protocol import ModelInferRequest

    request = ModelInferRequest(model_name="topslot")
    for tensor in body["inputs"]:
        data = tensor.pop("data")
        contents = (
            {"bytes_contents": map(str.encode, data)} if tensor["datatype"] == "BYTES" else {"fp32_contents": data}
        )
        request.inputs.add(**tensor, contents=contents)
    return base64.b64encode(request.SerializeToString()).decode()


def as_json(body):
    return json.dumps(body, separators=(",", ":"))


def bodies(form, candidates, bids=False, grpc=False, **options):
    """A file with one body a line."""
    path = WORK / "-".join(map(str, ["bodies", form.__name__, candidates, bids, grpc, *options.values()]))
    if not path.exists():
        write = _for_grpc if grpc else as_json
        path.write_text("\n".join(write(form(*request, bids)) for request in requests(candidates, **options)))
    return path
