"""The words of titles and queries."""

from itertools import product

PRODUCTS = {
    "footwear": "shoes boots sandals sneakers slippers loafers",
    "clothing": "jacket shirt jeans dress sweater scarf",
    "bags": "backpack suitcase wallet tote satchel duffel",
    "furniture": "desk chair sofa table shelf bed",
    "lighting": "lamp bulb lantern chandelier spotlight torch",
    "kitchen": "pan knife kettle blender mug bowl",
    "garden": "hose spade planter mower bench parasol",
    "audio": "headphones speaker earbuds turntable radio microphone",
    "computers": "laptop monitor keyboard mouse router tablet",
    "sports": "bike helmet racket tent skates dumbbell",
    "toys": "puzzle doll blocks kite robot train",
    "tools": "drill hammer saw wrench ladder sander",
}
"""Each category's nouns."""

ATTRIBUTES = (  # noqa: SIM905 - easier to read than a list
    "red blue black white green grey small large light heavy leather steel wooden cotton "
    "classic modern compact folding waterproof portable kids travel outdoor professional"
).split()

SLOGANS = ["sale", "new", "bestseller", "premium", "refurbished", "clearance", "limited", "bundle"]


def made_up() -> list[str]:
    """Thousands of words that stand for the long tail of product lines."""
    syllables = ["".join(letters) for letters in product("bdfgklmnprstvz", "aeiou")]
    return [first + second + "x" for first, second in product(syllables, repeat=2)]
