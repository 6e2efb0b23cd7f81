"""The shop's model, with candidates sent by id and with all their features, and with a table of five million ads."""

import shutil
import tomllib
from contextlib import ExitStack

import httpx
import numpy as np
import polars as pl
import tritonclient.grpc as triton_grpc
import tritonclient.http as triton_http
from tritonclient.utils import np_to_triton_dtype

from harness import DATA, TOPSLOT, WORK, free_port, in_turns, run_parts, show, timed, topslot_server
from topslot_training import predict
from workload import as_json

SHOPS, CONFIG = DATA / "data/shops", DATA / "configs/shop.toml"
SIZES = (100, 1000)
_REQUESTS = 200


def shop_model():
    if not ((models := WORK / "model-shop") / "current").exists():
        timed([*TOPSLOT, "train", SHOPS / "shop-log.parquet", "--config", CONFIG, "--models", models])
    return models


def shop_ads():
    features = tomllib.loads(CONFIG.read_text())["features"]
    ads = pl.read_parquet(SHOPS / "shop-ads.parquet")
    return ads.select(name for name in ads.columns if any(name in names for names in features.values()))


def bodies(name, ads, size, whole=False):
    """Contexts from the shop's log, each with `size` different ads. Those sent by id have a query's id alone, too."""
    if (path := WORK / f"bodies-shop-{name}-{size}").exists():
        return path
    contexts = pl.read_parquet(SHOPS / "shop-log.parquet").sample(_REQUESTS, seed=0)
    if whole:
        contexts = contexts.join(pl.read_parquet(SHOPS / "shop-queries.parquet"), on="query_id", maintain_order="left")
    shared = [name for name in tomllib.loads(CONFIG.read_text())["features"]["context"] if name in contexts.columns]
    with path.open("w") as file:
        for seed, context in enumerate(contexts.select(shared).to_dicts()):
            chosen = ads[np.random.default_rng(seed).choice(len(ads), size, replace=False)]
            features = (chosen if whole else chosen.select("ad_id")).to_dict(as_series=False)
            print(
                as_json({"context": context, "candidates": {"id": features["ad_id"], "features": features}}), file=file
            )
    return path


def first_scores(url, path):
    with path.open() as file:
        return httpx.post(url, content=file.readline(), trust_env=False).json()["scores"]["pctr"]


def compare(title, targets):
    """`targets` gives each variant's address and bodies for a size. The first is the yardstick."""
    rates = [{name: found["rate"] for name, found in in_turns(targets(size), rounds=5).items()} for size in SIZES]
    first = next(iter(rates[0]))
    rows = [[name, *(f"{rate[name]:,.0f} ({rate[name] / rate[first]:.2f}x)" for rate in rates)] for name in rates[0]]
    show([title, *(f"{size:,} candidates" for size in SIZES)], rows)


def ids():
    ads = shop_ads()
    with topslot_server(shop_model()) as (url, _):

        def targets(size):
            forms = {"whole features": bodies("whole", ads, size, whole=True), "by id": bodies("ids", ads, size)}
            return {name: (f"{url}/score", path) for name, path in forms.items()}

        whole, by_id = (first_scores(*target) for target in targets(1000).values())
        compare("Requests a second", targets)
    print(f"The scores differ by at most {np.abs(np.subtract(whole, by_id)).max():.0e}\n")


def triton():
    """How far the scores that tritonclient gets lie from `predict`'s, for one context and every ad."""
    context = pl.read_parquet(SHOPS / "shop-log.parquet").filter(pl.col("brands_clicked").list.len() > 1).head(1)
    context = context.select("user_id", "placement", "device", "query_id", "hour", "brands_clicked")
    ads = shop_ads().select("ad_id").head(1000)
    expected = predict(context.join(ads, how="cross", maintain_order="right"), shop_model())["pctr"].to_numpy()
    arrays = {column.name: np.array(column.to_list()) for column in [*context, *ads]}
    arrays = {name: values.astype(object if values.dtype.kind == "U" else float) for name, values in arrays.items()}
    with topslot_server(shop_model(), "--grpc-port", port := free_port()) as (url, _):
        for module, address in ((triton_http, url.removeprefix("http://")), (triton_grpc, f"127.0.0.1:{port}")):
            inputs = [
                module.InferInput(name, values.shape, np_to_triton_dtype(values.dtype)).set_data_from_numpy(values)
                for name, values in arrays.items()
            ]
            with module.InferenceServerClient(address) as client:
                found = client.infer("topslot", inputs).as_numpy("pctr")
            print(f"{module.__name__} differs from predict by at most {np.abs(found - expected).max():.0e}\n")


def new_ads(count):
    """A file with copies of the shop's ads under new ids."""
    if not (table := WORK / f"ads-{count}.parquet").exists():
        ads = shop_ads().sample(count, with_replacement=True, seed=0)
        ads.with_columns(ad_id="new" + pl.int_range(count).cast(pl.String)).write_parquet(table)
    return table


def catalogue(count):
    """The shop's model, refreshed with this many more ads."""
    table, models = new_ads(count), WORK / f"model-shop-{count}"
    if not models.exists():
        shutil.copytree(shop_model(), models)
        seconds, megabytes, _ = timed([*TOPSLOT, "refresh", "--models", models, "--table", f"ads={table}"])
        print(f"Refreshing with {count:,} ads takes {seconds:.1f} s and {megabytes:,.0f} MB\n")
    return models, pl.read_parquet(table, columns=["ad_id"])


def table_size():
    with ExitStack() as stack:
        shops = {f"{count:,}": catalogue(count) for count in (1000, 5_000_000)}
        urls = {name: stack.enter_context(topslot_server(models))[0] for name, (models, _) in shops.items()}
        compare(
            "Ads that requests draw on",
            lambda size: {name: (f"{urls[name]}/score", bodies(name, ads, size)) for name, (_, ads) in shops.items()},
        )


if __name__ == "__main__":
    run_parts(__doc__, ids, triton, table_size)
