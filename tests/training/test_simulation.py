"""The simulated shop is what it says it is."""

import numpy as np
import polars as pl
import pytest

from topslot.cli import main
from topslot_training.simulation.settings import ShopSettings
from topslot_training.simulation.shop import CURVES, simulate_shop


def test_random_pages_show_the_true_curves_and_rates():
    shop = simulate_shop(ShopSettings(pages=30_000, days=2, random_share=1, delay_hours=0))
    for placement, curve in CURVES.items():
        rates = shop.log.filter(placement=placement).group_by("position").agg(pl.mean("click")).sort("position")
        np.testing.assert_allclose(rates["click"] / rates["click"][0], curve, rtol=0.2)
    truth, later = shop.auctions["true_ctr"], shop.log.filter(pl.col("hour") < 6)
    assert later.filter(position=1)["click"].mean() == pytest.approx(truth.mean(), rel=0.15)
    cvr = (truth * shop.auctions["true_cvr"]).sum() / truth.sum()
    assert later.filter(click=1)["conversion"].mean() == pytest.approx(cvr, rel=0.15)


def test_ads_come_and_go_and_orders_come_late():
    shop = simulate_shop(ShopSettings(pages=6000, days=12, delay_hours=10))
    first, last = (set(rows["ad_id"]) for rows in (shop.log.head(4000), shop.log.tail(4000)))
    assert len(first & last) < 0.3 * len(first)
    assert not set(shop.auctions.filter("new_ad")["ad_id"]) & first and 0.1 < shop.auctions["new_ad"].mean() < 0.4
    assert not shop.auctions.select("request_id", "ad_id").is_duplicated().any()
    orders = shop.log.filter(conversion=1)
    assert orders["click"].min() == 1 and orders["conversion_time"].max() < shop.auctions["time"].min()
    assert 6 < (orders["conversion_time"] - orders["time"]).median().total_seconds() / 3600 < 12


def test_the_command_writes_a_shop_and_refuses_options_of_the_other_kind(tmp_path, capsys):
    main(["simulate", str(tmp_path), "--shop", "--pages", "50", "--days", "1", "--seed", "3", "--ad-width", "40"])
    same = simulate_shop(ShopSettings(pages=50, days=1, seed=3, ad_width=40))
    assert pl.read_parquet(tmp_path / "log.parquet").equals(same.log)
    assert set(pl.read_parquet(tmp_path / "ads.parquet")["ad_vector"].list.len()) == {40}
    for options, message in ((["--shop", "--slots", "3"], "--slots does not"), (["--ad-width", "3"], "needs --shop")):
        with pytest.raises(SystemExit) as stopped:
            main(["simulate", str(tmp_path / "other"), *options])
        assert message in capsys.readouterr().err + str(stopped.value)
