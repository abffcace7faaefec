from kpack.cli import run

run()
