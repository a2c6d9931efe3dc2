"""Quantum algorithms as IR circuits: adders, amplitude amplification, string matching and discrete logarithms."""

from qkern.algorithms.adders import adder, increment_adder, modular_adder
from qkern.algorithms.amplification import amplify, count_queries, iterations_and_phase
from qkern.algorithms.bits import from_bits, load_bits, to_bits
from qkern.algorithms.discrete_log import ShorLogarithm
from qkern.algorithms.grover import grover_search, marking_oracle
from qkern.algorithms.intervals import interval_state
from qkern.algorithms.matching import controlled_shift, string_matching
from qkern.algorithms.oracles import sign_oracle

__all__ = [
    "ShorLogarithm",
    "adder",
    "amplify",
    "controlled_shift",
    "count_queries",
    "from_bits",
    "grover_search",
    "increment_adder",
    "interval_state",
    "iterations_and_phase",
    "load_bits",
    "marking_oracle",
    "modular_adder",
    "sign_oracle",
    "string_matching",
    "to_bits",
]
