from .reference import simulate as simulate
