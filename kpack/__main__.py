from kpack.cli.main import run

run()
