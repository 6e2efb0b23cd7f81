"""The other tools that learn clicks, run in their own environment. The one argument is a JSON object of orders.

Each learns from the log's first nine tenths and stops early on the last. It writes its probabilities for the `rows`
to `out`, and prints the seconds that it took to learn from the frame, without imports or reading.
"""

import json
import sys
import tempfile
import time
from functools import partial

import numpy as np
import polars as pl
import rechub


def lightgbm(train, held, orders, deadline):
    import lightgbm

    def in_time(progress):
        if time.perf_counter() > deadline:
            raise lightgbm.callback.EarlyStopException(progress.iteration, progress.evaluation_result_list)

    encode, _ = rechub.encoder(train, orders["categorical"], orders["numeric"])
    categories = list(range(len(orders["categorical"])))
    data = lightgbm.Dataset(
        encode(train).cast(pl.Float32).to_numpy(), train["click"].to_numpy(), categorical_feature=categories
    )
    valid = data.create_valid(encode(held).cast(pl.Float32).to_numpy(), held["click"].to_numpy())
    settings = {
        "objective": "binary",
        "learning_rate": 0.05,
        "verbose": -1,
        "cat_smooth": 50,
        "cat_l2": 50,
        "lambda_l2": 10,
    }
    model = lightgbm.train(
        settings, data, 1000, [valid], callbacks=[lightgbm.early_stopping(20, verbose=False), in_time]
    )
    return lambda rows: model.predict(encode(rows).cast(pl.Float32).to_numpy())


def catboost(train, held, orders, deadline):
    """600 trees at a rate of 0.15, stopped early after 30."""
    import catboost

    class InTime:
        def after_iteration(self, _):
            return time.perf_counter() < deadline

    encode, _ = rechub.encoder(train, orders["categorical"], orders["numeric"])

    def pool(rows):
        return catboost.Pool(encode(rows).to_pandas(), rows["click"].to_numpy(), cat_features=orders["categorical"])

    model = catboost.CatBoostClassifier(600, 0.15, early_stopping_rounds=30, verbose=0, allow_writing_files=False)
    model.fit(pool(train), eval_set=pool(held), callbacks=[InTime()])
    return lambda rows: model.predict_proba(encode(rows).to_pandas())[:, 1]


def vowpal_wabbit(train, held, orders, _):
    """One pass over all rows. `namespaces` names columns of ready-made text, and `crosses` their pairs."""
    from vowpalwabbit import Workspace

    encode, _ = rechub.encoder(train, [], orders["numeric"])
    folder = tempfile.TemporaryDirectory()

    def run(rows, options):
        ids = [pl.lit(f"{i}=") + pl.col(name).cast(pl.String) for i, name in enumerate(orders["categorical"])]
        numbers = [pl.lit(f"{i}:") + pl.col(name).round(3).cast(pl.String) for i, name in enumerate(orders["numeric"])]
        texts = [pl.lit(f"|{letter} ") + pl.col(name) for letter, name in orders.get("namespaces", {}).items()]
        words = [2 * pl.col("click").cast(pl.Int8) - 1, pl.lit("|c"), *ids, pl.lit("|n"), *numbers, *texts]
        lines = rows.with_columns(encode(rows)).lazy().select(pl.concat_str(words, separator=" ", ignore_nulls=True))
        lines.sink_csv(f"{folder.name}/rows", include_header=False, quote_style="never")
        Workspace(f"-d {folder.name}/rows --quiet --loss_function logistic --link logistic {options}").finish()

    crosses = "".join(f" -q {pair}" for pair in orders.get("crosses", ()))
    run(pl.concat([train, held]), f"-b 22 -l 0.2 -f {folder.name}/model{crosses}")

    def predict(rows):
        run(rows.with_columns(click=0), f"-t -i {folder.name}/model -p {folder.name}/out")
        return np.loadtxt(f"{folder.name}/out")

    return predict


def logistic_regression(train, held, orders, _):
    """On one-hot categories, with the penalty that is best on the last tenth."""
    from scipy import sparse
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss
    from sklearn.preprocessing import OneHotEncoder

    whole = pl.concat([train, held])
    encode, _ = rechub.encoder(whole, orders["categorical"], orders["numeric"])
    one_hot = OneHotEncoder(handle_unknown="ignore").fit(encode(whole)[orders["categorical"]].to_numpy())

    def matrix(rows):
        codes, numbers = np.hsplit(encode(rows).to_numpy(), [len(orders["categorical"])])
        return sparse.hstack([one_hot.transform(codes), numbers], "csr")

    def fitted(rows, strength):
        return LogisticRegression(C=strength, max_iter=300).fit(matrix(rows), rows["click"])

    best = min((0.03, 0.1, 0.3, 1), key=lambda c: log_loss(held["click"], fitted(train, c).predict_proba(matrix(held))))
    model = fitted(whole, best)
    return lambda rows: model.predict_proba(matrix(rows))[:, 1]


LEARNERS = {
    "LightGBM": ("lightgbm", lightgbm),
    "CatBoost": ("catboost", catboost),
    "Vowpal Wabbit": ("vowpalwabbit", vowpal_wabbit),
    "Logistic regression": ("sklearn.linear_model", logistic_regression),
    "DeepFM": ("torch_rechub.trainers", partial(rechub.stopped_early, "DeepFM")),
    "DCNv2": ("torch_rechub.trainers", partial(rechub.stopped_early, "DCNv2")),
}

if __name__ == "__main__":
    orders = json.loads(sys.argv[1])
    library, learner = LEARNERS[orders["model"]]
    __import__(library)
    columns = list(dict.fromkeys([*orders["categorical"], *orders["numeric"], *orders.get("namespaces", {}).values()]))
    log, started = pl.read_parquet(orders["log"], columns=[*columns, "click"]), time.perf_counter()
    cut = len(log) * 9 // 10
    predict = learner(log[:cut], log[cut:], orders, started + orders.get("seconds", np.inf))
    print("\n" + json.dumps({"seconds": time.perf_counter() - started}))
    np.save(orders["out"], predict(pl.read_parquet(orders["rows"], columns=columns)))
