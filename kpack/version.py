"""kpack's version, in a module that every layer may import."""

VERSION = "0.1.0"
