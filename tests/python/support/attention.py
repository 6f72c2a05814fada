"""Inputs and masks for attention."""

import numpy as np

from support.graphs import normal

LOWEST = np.finfo(np.float32).min


def heads(queries, keys, width=8, value_width=8, lead=(2, 3)):
    return {
        "q": normal(*lead, queries, width),
        "k": normal(*lead, keys, width, seed=1),
        "v": normal(*lead, keys, value_width, seed=2),
    }


def causal(queries, keys, diagonal=1):
    return np.triu(np.full((queries, keys), -np.inf, np.float32), diagonal)
