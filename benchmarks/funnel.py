"""A simulated funnel whose true probabilities are known: a click, a conversion after it, and a like beside both."""

import numpy as np
import polars as pl

USERS, ADS, SITES = 300, 60, 8


def funnel(rows, seed=0):
    """The ads that are clicked most convert least, so clicked rows are no fair sample of the impressions."""
    planted = np.random.default_rng(0)
    user_effects, ad_effects, site_effects = (planted.normal(size=(3, count)) for count in (USERS, ADS, SITES))
    ad_effects[1] -= 0.8 * ad_effects[0]

    rng = np.random.default_rng([seed, 1])
    user, ad, site = (rng.integers(count, size=rows) for count in (USERS, ADS, SITES))
    logits = 0.4 * user_effects[:, user] + 0.8 * ad_effects[:, ad] + 0.6 * site_effects[:, site]
    p_click, p_conversion_if_clicked, p_like_if_clicked = 1 / (1 + np.exp(-logits + [[1.2], [1.2], [0.8]]))
    click = rng.random(rows) < p_click
    return pl.DataFrame(
        {
            "user": [f"u{number}" for number in user],
            "ad": [f"a{number}" for number in ad],
            "site": [f"s{number}" for number in site],
            "click": click,
            "conversion": click & (rng.random(rows) < p_conversion_if_clicked),
            "like": rng.random(rows) < p_like_if_clicked * np.where(click, 1, 0.2),
            "true_conversion": p_click * p_conversion_if_clicked,
            "true_like": p_like_if_clicked * (p_click + 0.2 * (1 - p_click)),
        }
    ).cast({pl.Boolean: pl.Int8})
