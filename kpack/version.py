"""kpack's version. Every layer may import it, and flit reads it from this file."""

__version__ = "0.1.0"
