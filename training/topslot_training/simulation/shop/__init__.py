"""A shop's sponsored products: text, vectors, shoppers' histories, ads that come and go, and late orders."""

from topslot_training.simulation.shop.log import CURVES, SimulatedShop, simulate_shop

__all__ = ["CURVES", "SimulatedShop", "simulate_shop"]
